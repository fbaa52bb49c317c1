"""Programs outside the checkout build against Stepmark, and run."""

import json

from support import BUILD, PRINT_HASHES, SOURCE, TestWithFolder, TestWithInstall, run


class Installed(TestWithInstall):
    def check_consumer(self, compiler, *pkg_config_options):
        """Builds and runs the consumer, and returns the libraries that it loads."""
        flags = self.flags(*pkg_config_options)
        program = self.folder / "consumer"
        run(*compiler, "-Wall", "-Wextra", "-Werror", PRINT_HASHES, *flags, "-o", program)
        expected = run(BUILD / "tests/system/print-hashes").stdout
        self.assertEqual(run(program, environment=self.environment).stdout, expected)
        return run("ldd", program, environment=self.environment).stdout

    def test_the_command_runs(self):
        (command,) = self.folder.rglob("bin/stepmark")
        self.assertRegex(run(command, "--version", environment=self.environment).stdout, r"\d\.\d")

    def test_a_c_program_links_the_shared_library(self):
        self.assertIn(f"{self.libraries}/libstepmark.so", self.check_consumer(["cc", "-std=c11"]))

    def test_a_cpp_program_links_the_shared_library(self):
        loaded = self.check_consumer(["c++", "-std=c++17", "-x", "c++"])
        self.assertIn(f"{self.libraries}/libstepmark.so", loaded)

    def test_a_c_program_links_the_static_library(self):
        for shared in list(self.libraries.glob("libstepmark.so*")):
            shared.unlink()
        self.assertNotIn("libstepmark", self.check_consumer(["cc", "-std=c11"], "--static"))


class Subproject(TestWithFolder):
    def test_a_parent_project_gets_the_library_and_no_programs(self):
        (self.folder / "subprojects").mkdir()
        (self.folder / "subprojects/stepmark").symlink_to(SOURCE)
        (self.folder / "main.c").write_text(PRINT_HASHES.read_text())
        (self.folder / "meson.build").write_text(
            "project('parent', 'c')\n"
            "stepmark = dependency('stepmark', fallback: 'stepmark')\n"
            "executable('parent', 'main.c', dependencies: stepmark)\n"
        )
        run("meson", "setup", "--force-fallback-for=stepmark", "build", cwd=self.folder)
        targets = json.loads((self.folder / "build/meson-info/intro-targets.json").read_text())
        programs = [target["name"] for target in targets if target["type"] == "executable"]
        self.assertEqual(programs, ["parent"])
        # The library itself is the one that the other tests link, so it is not compiled again.
        run("ninja", "-C", "build", "parent.p/main.c.o", cwd=self.folder)
