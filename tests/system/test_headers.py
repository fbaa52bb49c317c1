"""Every public header compiles alone, and twice over, in both languages and without a warning."""

import subprocess

from support import SOURCE, TestWithFolder, run

INCLUDE = SOURCE / "include"
STRICT = ["-fsyntax-only", "-Wall", "-Wextra", "-Wpedantic", "-Werror", f"-I{INCLUDE}"]
LANGUAGES = [["cc", "-xc", "-std=c11"], ["clang++", "-xc++", "-std=c++17"]]
SETTINGS = [
    ("adamw", "beta1"),
    ("adamw", "beta2"),
    ("adamw", "epsilon"),
    ("attention", "scale"),
    ("batch_norm", "epsilon"),
    ("batch_norm", "momentum"),
    ("cross_entropy", "ignore_index"),
    ("norm", "epsilon"),
]


class Headers(TestWithFolder):
    def compile_each(self, compilers, standard, suffix):
        sources = []
        for number, header in enumerate(sorted(INCLUDE.rglob("*.h"))):
            source = self.folder / f"{number}_{header.stem}{suffix}"
            source.write_text(f"#include <{header.relative_to(INCLUDE)}>\n" * 2)
            sources.append(source)
        self.assertTrue(sources)
        for compiler in compilers:
            run(compiler, standard, *STRICT, *sources)

    def test_each_header_compiles_alone_as_c11(self):
        self.compile_each(["cc", "clang"], "-std=c11", ".c")

    def test_each_header_compiles_alone_as_cpp17(self):
        self.compile_each(["c++", "clang++"], "-std=c++17", ".cpp")

    def compiles(self, command, statements):
        source = self.folder / "options"
        source.write_text(f"#include <stepmark/stepmark.h>\nvoid f(int n) {{ {statements} }}\n")
        arguments = [*command, "-fsyntax-only", f"-I{INCLUDE}", source]
        return subprocess.run(arguments, capture_output=True, check=False).returncode == 0

    def test_a_setting_is_written_with_its_macro_or_does_not_compile(self):
        for command in LANGUAGES:
            for struct, name in SETTINGS:
                with self.subTest(f"{command[0]}: {name} of {struct}"):
                    start = f"sm_{struct}_options o = {{sizeof o"
                    self.assertTrue(self.compiles(command, f"{start}}}; o.SM_SET({name}, n);"))
                    self.assertFalse(self.compiles(command, f"{start}, .{name} = 0}};"))
            self.assertFalse(self.compiles(command, "sm_adamw_options o = {sizeof o, 0.5};"))
