"""The example language, which points errors and profiles at its own source lines."""

import re

from support import BUILD, SOURCE, TestWithFolder, run

PROGRAM = BUILD / "examples/formulas"
ATTENTION = SOURCE / "examples/language/attention.formulas"


class Formulas(TestWithFolder):
    def formulas(self, text, *options, status=0):
        (self.folder / "p").write_bytes(text.encode())
        return run(PROGRAM, "--program=p", *options, status=status, cwd=self.folder)

    def test_operators_bind_as_in_arithmetic(self):
        text = "\ufeffa = 2 + 3 * -4\r\n\r\n\ta = (a - 2) / 2 / 3 # again\r\nprint a\r\nprint 7"
        self.assertEqual(self.formulas(text).stdout, "-2\n7\n")

    def test_a_shape_error_leads_to_the_lines_that_made_the_operands(self):
        text = "a = random(2, 3)\nb = softmax(a)\nc = b\nprint sum(a @ c)\n"
        lines = self.formulas(text, status=1).stderr.splitlines()
        self.assertRegex(lines[0], r"^p:4:13: error: matmul: .*f32\[2,3\]")
        self.assertEqual(lines[1][lines[2].index("^")], "@")
        self.assertEqual(
            lines[3::2],
            ["p:1: note: operand 1 was made here", "p:2: note: operand 2 was made here"],
        )

    def test_a_mistake_in_the_text_has_its_line_and_column(self):
        for text, message in [
            ("\nprint b", "p:2:7: error: nothing has this name"),
            ("a = cube(2)", "p:1:5: error: there is no such function"),
            ("a = (1", "p:1:7: error: expected ')'"),
            ("a = 1 2", "p:1:7: error: expected an operator"),
            ("a = random(-1)", "p:1:5: error: random_uniform"),
            ("print random(2)", "p:1:7: error: expected one number"),
            ("a = " + "(" * 100000, "over the limit of 500 bytes"),
            ("a = 1\n" * 1001, "over the limit of 1000 lines"),
        ]:
            with self.subTest(text[:20]):
                self.assertIn(message, self.formulas(text, status=1).stderr)

    def test_a_nan_is_traced_to_its_line(self):
        text = "a = random(8) - 2\nb = log(a)\nprint sum(b + 1)\n"
        self.assertRegex(self.formulas(text, "--check-nan", status=1).stderr, r"log.*\bp:2\b")

    def test_the_profile_gives_each_fused_kernel_its_lines(self):
        printed, *kernels = run(PROGRAM, "--program", ATTENTION, "--profile").stdout.split("kernel")
        self.assertAlmostEqual(float(printed.split()[0]), 512, places=2)
        lines = [set(map(int, re.findall(r"(\d+) \|", kernel))) for kernel in kernels]
        self.assertEqual(set().union(*lines), {2, 3, 4, 5, 6, 8, 9})
        self.assertGreater(max(map(len, lines)), 1)
        self.assertGreater(sum(float(kernel.split()[1]) for kernel in kernels), 0)
