"""docs/limits.md states every limit and variable that the source has, and each has a test."""

import re
import unittest

from support import SOURCE, TestWithFolder, run

LIBRARY = ["base", "ir", "lower", "device_arena", "tensor", "mpi", "python"]
PROGRAMS = ["bench", "cli", "examples", "scripts", "tests"]
PAGE = (SOURCE / "docs/limits.md").read_text()
ROWS = [line.split("|")[1:-1] for line in PAGE.splitlines() if line.startswith("| ")]


def text_under(folders):
    paths = (path for folder in folders for path in (SOURCE / folder).rglob("*"))
    sources = (path for path in paths if path.suffix in {".c", ".h", ".py", ".sh", ""})
    return "".join(path.read_text() for path in sources if path.is_file())


def variables_in(text):
    patterns = [
        r'(?:getenv|smi_environment_\w+|environ\.get)\(\s*"(\w+)"',
        r'"(STEPMARK_[A-Z_]+)"',
        r"\$\{?(STEPMARK_[A-Z_]+)",
    ]
    return {name for pattern in patterns for name in re.findall(pattern, text)}


def numbers_in(cell):
    digits = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹", "0123456789", ",")
    powers = {2 ** int(power.translate(digits)) for power in re.findall("2([⁰¹²³⁴-⁹]+)", cell)}
    return powers | {int(word.translate(digits)) for word in re.findall(r"\b[0-9][0-9,]*\b", cell)}


class Limits(TestWithFolder):
    def setUp(self):
        super().setUp()
        private = re.findall(r"\b(SMI_\w+) [=(\d]", (SOURCE / "base/limits.h").read_text())
        self.names = set(private + re.findall(r"#define (SM_MAX_\w+)", text_under(["include"])))

    def values(self):
        headers = ["stdio.h", "base/limits.h", "stepmark/stepmark.h", "stepmark/custom.h"]
        lines = [f"#include <{header}>" for header in headers] + ["int main(void) {"]
        lines += [f'printf("{name} %lld\\n", (long long){name});' for name in self.names] + ["}"]
        program = self.folder / "values"
        includes = ["-I", SOURCE, "-I", SOURCE / "include"]
        run("cc", *includes, "-o", program, "-xc", "-", input="\n".join(lines))
        printed = run(program).stdout.splitlines()
        return {name: int(value) for name, value in map(str.split, printed)}

    def test_the_page_has_each_constant_with_its_value(self):
        stated = [(name, row[1]) for row in ROWS for name in re.findall(r"`(SMI?_\w+)`", row[-1])]
        self.assertEqual({name for name, _ in stated}, self.names)
        values = self.values()
        for name, limit in stated:
            self.assertIn(values[name], numbers_in(limit), name)

    def test_a_test_names_each_constant(self):
        self.assertEqual(self.names - set(re.findall(r"\w+", text_under(["tests"]))), set())


class Variables(unittest.TestCase):
    def test_the_page_has_each_variable_that_the_library_reads(self):
        on_page = set(re.findall(r"`\$?([A-Z_]+)", PAGE))
        self.assertEqual(variables_in(text_under(LIBRARY)) - on_page, set())

    def test_the_rows_are_the_variables_of_the_project(self):
        read = variables_in(text_under(LIBRARY + PROGRAMS))
        rows = {name for row in ROWS for name in re.findall(r"^ `([A-Z_]+)` $", row[0])}
        self.assertEqual({name for name in read if name.startswith("STEPMARK_")} - rows, set())
        self.assertEqual(rows - read, set())

    def test_each_variable_of_the_library_is_given_a_bad_value(self):
        own = {name for name in variables_in(text_under(LIBRARY)) if name.startswith("STEPMARK_")}
        tried = variables_in((SOURCE / "tests/safety/environment_test.c").read_text())
        self.assertEqual(own - tried, set())
