"""Every public header compiles alone, and twice over, in both languages and without a warning."""

from support import SOURCE, TestWithFolder, run

INCLUDE = SOURCE / "include"
STRICT = ["-fsyntax-only", "-Wall", "-Wextra", "-Wpedantic", "-Werror", f"-I{INCLUDE}"]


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
