"""Where things are, and how to run a program."""

import os
import re
import shlex
import subprocess
import tempfile
import unittest
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("STEPMARK_BUILD", SOURCE / "build"))
PRINT_HASHES = SOURCE / "tests/system/print_hashes.c"
BASELINES = SOURCE / "tests/system/baselines"


def run(*command, status=0, environment=None, **options):
    """Runs a command, which must end with `status` and print valid UTF-8."""
    result = subprocess.run(
        [str(word) for word in command],
        capture_output=True,
        encoding="utf-8",
        env=os.environ | (environment or {}),
        check=False,
        **options,
    )
    assert result.returncode == status, (
        f"{result.args} ended with {result.returncode}:\n{result.stdout}{result.stderr}"
    )
    return result


class TestWithFolder(unittest.TestCase):
    """Gives each test an empty folder."""

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)


class TestWithInstall(TestWithFolder):
    """Installs the library in that folder."""

    def setUp(self):
        super().setUp()
        stage = self.folder / "stage"
        run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", stage)
        (description,) = stage.rglob("stepmark.pc")
        for path in description.parent.glob("*.pc"):
            text = path.read_text()
            path.write_text(re.sub("^prefix=", f"prefix={stage}", text, flags=re.MULTILINE))
        (self.libraries,) = {path.parent for path in stage.rglob("libstepmark.a")}
        self.environment = {
            "PKG_CONFIG_PATH": str(description.parent),
            "LD_LIBRARY_PATH": str(self.libraries),
        }

    def flags(self, *options):
        """What pkg-config says a program needs."""
        query = ["pkg-config", "--cflags", "--libs", *options, "stepmark"]
        return shlex.split(run(*query, environment=self.environment).stdout)
