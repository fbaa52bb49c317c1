"""The libraries claim no name outside their prefixes, and export just what the headers declare."""

import re
import unittest

from support import BUILD, SOURCE, run


def symbols(*arguments):
    lines = run("nm", "--portability", *arguments).stdout.splitlines()
    names = {line.split()[0].split("@")[0] for line in lines if line and not line.endswith(":")}
    assert names
    return names


def exported():
    return symbols("--dynamic", "--defined-only", BUILD / "libstepmark.so")


def declared_under(folder):
    headers = "".join(path.read_text() for path in folder.rglob("*.h"))
    return set(re.findall(r"^SM_API\b[^;(]*?\b(sm_\w+)\(", headers, re.MULTILINE))


class Symbols(unittest.TestCase):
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
        used = symbols("--dynamic", "--undefined-only", BUILD / "libstepmark.so")
        self.assertEqual(used & {"abort", "exit", "__assert_fail", "system", "popen"}, set())

    def test_the_library_does_not_link_mpi(self):
        self.assertNotIn("libmpi", run("ldd", BUILD / "libstepmark.so").stdout)

    def test_the_mpi_library_exports_its_header_and_uses_only_the_public_api(self):
        library = BUILD / "mpi/libstepmark-mpi.so"
        if not library.exists():
            self.skipTest("MPI is not built")
        own = symbols("--dynamic", "--defined-only", library)
        self.assertEqual(own, declared_under(SOURCE / "mpi/include"))
        used = symbols("--dynamic", "--undefined-only", library)
        self.assertEqual({name for name in used if name.startswith("smi_")}, set())
        self.assertEqual(used & {"abort", "exit", "MPI_Abort", "system", "popen"}, set())
