"""A Meson project takes the checkout as a subproject, builds and runs."""

import json
import shutil

from support import BUILD, PRINT_HASHES, SOURCE, TestWithFolder, run

PARENT = """
project('parent', 'c')
executable('parent', 'main.c', dependencies: dependency('stepmark', fallback: 'stepmark'))
"""


class Subproject(TestWithFolder):
    def test_a_parent_project_gets_the_library_and_no_programs(self):
        (self.folder / "subprojects").mkdir()
        (self.folder / "subprojects/stepmark").symlink_to(SOURCE)
        (self.folder / "meson.build").write_text(PARENT)
        shutil.copy(PRINT_HASHES, self.folder / "main.c")
        # This compiles the library once more, so it is unoptimized.
        options = ["--force-fallback-for=stepmark", "--buildtype=plain"]
        run("meson", "setup", *options, "build", cwd=self.folder)
        build = self.folder / "build"
        targets = json.loads((build / "meson-info/intro-targets.json").read_text())
        programs = [target["name"] for target in targets if target["type"] == "executable"]
        self.assertEqual(programs, ["parent"])

        run("ninja", "-C", build, "parent")
        expected = run(BUILD / "tests/system/print-hashes").stdout
        self.assertEqual(run(build / "parent").stdout, expected)
