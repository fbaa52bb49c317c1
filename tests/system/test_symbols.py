"""What the libraries bring into a process: their names, their size and what they refer to."""

import re

from headers import headers_in
from support import BUILD, SOURCE, TestWithFolder, run

LIBRARY = BUILD / "libstepmark.so"
FORBIDDEN = {"abort", "exit", "_Exit", "quick_exit", "__assert_fail", "system", "popen"}


def symbols(*arguments):
    lines = run("nm", "--portability", *arguments).stdout.splitlines()
    names = {line.split()[0].split("@")[0] for line in lines if line and not line.endswith(":")}
    assert names
    return names


def exported():
    return symbols("--dynamic", "--defined-only", LIBRARY)


def declared_under(folder):
    return {name for header in headers_in(folder) for name in header.functions()}


class Symbols(TestWithFolder):
    def test_the_shared_library_exports_only_sm_names(self):
        self.assertEqual({name for name in exported() if not name.startswith("sm_")}, set())

    def test_the_exports_are_the_declared_functions(self):
        self.assertEqual(declared_under(SOURCE / "include"), exported())

    def test_the_static_library_defines_only_sm_and_smi_globals(self):
        if any((BUILD / "subprojects").glob("*/**/*.a")):
            self.skipTest("the archive also holds dependencies built from wraps")
        names = symbols("--extern-only", "--defined-only", BUILD / "libstepmark.a")
        self.assertEqual({name for name in names if not re.match("smi?_", name)}, set())

    def test_the_library_calls_nothing_that_ends_the_process_or_runs_a_shell(self):
        used = symbols("--dynamic", "--undefined-only", LIBRARY)
        self.assertEqual(used & FORBIDDEN, set())

    def test_the_library_links_only_the_c_library_xxhash_and_jansson(self):
        needed = re.findall(
            r"\(NEEDED\).*\[(?:lib)?([a-z+]+)", run("readelf", "-d", LIBRARY).stdout
        )
        self.assertIn("c", needed)
        self.assertEqual(
            set(needed) - {"c", "m", "dl", "pthread", "ld", "xxhash", "jansson"}, set()
        )

    def test_the_stripped_library_is_under_3_mib(self):
        run("strip", "-o", self.folder / "stripped.so", LIBRARY)
        self.assertLess((self.folder / "stripped.so").stat().st_size, 3 << 20)

    def test_the_mpi_library_exports_its_header_and_uses_only_the_public_api(self):
        library = BUILD / "mpi/libstepmark-mpi.so"
        if not library.exists():
            self.skipTest("MPI is not built")
        own = symbols("--dynamic", "--defined-only", library)
        self.assertEqual(own, declared_under(SOURCE / "mpi/include"))
        used = symbols("--dynamic", "--undefined-only", library)
        self.assertEqual({name for name in used if name.startswith("smi_")}, set())
        self.assertEqual(used & {*FORBIDDEN, "MPI_Abort"}, set())
