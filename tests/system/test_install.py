"""Programs outside the checkout build against an installed Stepmark, and run."""

import shutil

from support import BUILD, PRINT_HASHES, TestWithInstall, run

CMAKE_PROJECT = """
cmake_minimum_required(VERSION 3.13)
project(consumer C)
find_package(stepmark {request} REQUIRED)
add_executable(consumer main.c)
target_link_libraries(consumer PRIVATE stepmark::{target})
"""


class Consumer(TestWithInstall):
    def libraries_of_working(self, program, environment=None):
        """Runs the consumer, and returns the libraries that it loads."""
        expected = run(BUILD / "tests/system/print-hashes").stdout
        self.assertEqual(run(program, environment=environment).stdout, expected)
        return run("ldd", program, environment=environment).stdout


class PkgConfig(Consumer):
    def build(self, compiler, *pkg_config_options):
        flags = self.flags(*pkg_config_options)
        program = self.folder / "consumer"
        run(*compiler, "-Wall", "-Wextra", "-Werror", PRINT_HASHES, *flags, "-o", program)
        return self.libraries_of_working(program, self.environment)

    def test_the_command_runs(self):
        (command,) = self.folder.rglob("bin/stepmark")
        self.assertRegex(run(command, "--version", environment=self.environment).stdout, r"\d\.\d")

    def test_a_c_program_links_the_shared_library(self):
        self.assertIn(f"{self.libraries}/libstepmark.so", self.build(["cc", "-std=c11"]))

    def test_a_cpp_program_links_the_shared_library(self):
        loaded = self.build(["c++", "-std=c++17", "-x", "c++"])
        self.assertIn(f"{self.libraries}/libstepmark.so", loaded)

    def test_a_c_program_links_the_static_library(self):
        for shared in list(self.libraries.glob("libstepmark.so*")):
            shared.unlink()
        self.assertNotIn("libstepmark", self.build(["cc", "-std=c11"], "--static"))


class CMake(Consumer):
    """The staged tree is not where it was configured to be, so these also show that it can move."""

    def configure(self, request, target, status=0):
        shutil.copy(PRINT_HASHES, self.folder / "main.c")
        project = CMAKE_PROJECT.format(request=request, target=target)
        (self.folder / "CMakeLists.txt").write_text(project)
        (headers,) = self.folder.rglob("include/stepmark")
        command = ["cmake", "-GNinja", "-Bbuild", f"-DCMAKE_PREFIX_PATH={headers.parents[1]}"]
        return run(*command, cwd=self.folder, status=status).stderr

    def build(self, request, target):
        self.configure(request, target)
        run("ninja", "-C", self.folder / "build")
        return self.libraries_of_working(self.folder / "build/consumer")

    def test_the_shared_library(self):
        self.assertIn(f"{self.libraries}/libstepmark.so", self.build("0.1", "stepmark"))

    def test_the_static_library(self):
        self.assertNotIn("libstepmark", self.build("COMPONENTS static", "static"))

    def test_the_mpi_library(self):
        if not (self.libraries / "libstepmark-mpi.so").exists():
            self.skipTest("MPI is not built")
        self.configure("COMPONENTS mpi", "mpi")
        (self.folder / "main.c").write_text(
            "#include <stepmark/mpi.h>\nint main(void) { return sm_mpi_size(NULL) != -1; }\n"
        )
        run("ninja", "-C", self.folder / "build")
        run(self.folder / "build/consumer", environment=self.environment)

    def test_a_later_version_and_an_unknown_component_are_refused(self):
        self.assertIn('requested version "99"', self.configure("99", "stepmark", status=1))
        self.assertIn("component absent", self.configure("COMPONENTS absent", "absent", status=1))
