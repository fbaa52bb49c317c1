"""A program's graph hashes depend on nothing but the program."""

import unittest

from support import BASELINES, BUILD, PRINT_HASHES, SOURCE, TestWithFolder, run

PROGRAM = BUILD / "tests/system/print-hashes"


class Hashes(TestWithFolder):
    def setUp(self):
        super().setUp()
        self.expected = run(PROGRAM).stdout

    def test_the_program_prints_one_hash_to_start_and_one_for_all_training_steps(self):
        start, *steps = self.expected.split()
        self.assertRegex(start, "^[0-9a-f]{32}$")
        self.assertEqual(steps, [steps[0]] * 3)
        self.assertNotEqual(start, steps[0])

    def test_two_processes_agree(self):
        self.assertEqual(run(PROGRAM).stdout, self.expected)

    def test_two_back_ends_agree(self):
        self.assertEqual(run(PROGRAM, "ref").stdout, self.expected)

    def test_gcc_and_clang_agree_though_they_evaluate_arguments_in_opposite_orders(self):
        link = [f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lstepmark"]
        for compiler in ("gcc", "clang"):
            with self.subTest(compiler):
                program = self.folder / compiler
                run(compiler, f"-I{SOURCE / 'include'}", PRINT_HASHES, "-o", program, *link)
                self.assertEqual(run(program).stdout, self.expected)


class Baselines(unittest.TestCase):
    def test_each_model_is_traced_to_its_stored_text_and_hash(self):
        stored = sorted(BASELINES.glob("*.graph"))
        self.assertTrue(stored)
        for path in stored:
            with self.subTest(path.name):
                traced = run(BUILD / "tests/system/print-graph", path.stem).stdout
                self.assertEqual(traced, path.read_text(), "if meant, run scripts/renew graphs")

    def test_each_stored_text_is_read_back_to_the_same_text(self):
        for path in BASELINES.glob("*.graph"):
            with self.subTest(path.name):
                self.assertEqual(run(BUILD / "cli/stepmark", "show", path).stdout, path.read_text())
