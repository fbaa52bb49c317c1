"""A program's graph hashes depend on nothing but the program."""

from support import BUILD, PRINT_HASHES, SOURCE, TestWithFolder, run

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
