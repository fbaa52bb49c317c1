"""The pages' C samples compile and run, and print what the pages say.

A fragment gets its surroundings from a harness here, which includes it by name. Any other sample
must be a whole program.
"""

import re
import shlex
from pathlib import Path

from manual import samples
from support import BUILD, SOURCE, TestWithFolder, run
from test_mpi import LOCAL

SAMPLES = samples("c")
HARNESS, MPI_HARNESS = (Path(__file__).with_name(name) for name in ("samples.c", "mpi_samples.c"))
STRICT = ["-std=c11", "-Wall", "-Wextra", "-Werror"]
STYLE = ["-Wno-unused-parameter", "-Wno-missing-field-initializers"]


def library(name, folder, headers):
    return [f"-I{headers}", f"-L{folder}", f"-Wl,-rpath,{folder}", f"-l{name}"]


def included_by(harness):
    return re.findall(r'#include "(.+)\.sample"', harness.read_text())


class Samples(TestWithFolder):
    def check(self, source, names, *flags):
        for name in names:
            (self.folder / f"{name}.sample").write_text(SAMPLES[name].code)
        flags += (*library("stepmark", BUILD, SOURCE / "include"), "-lm")
        run("cc", *STRICT, *STYLE, "-I.", "-x", "c", source, *flags, cwd=self.folder)
        output = run(self.folder / "a.out", cwd=self.folder, environment=LOCAL).stdout
        for name in names:
            self.assertIn(SAMPLES[name].output, output, name)

    def test_whole_programs(self):
        programs = SAMPLES.keys() - {*included_by(HARNESS), *included_by(MPI_HARNESS)}
        self.assertTrue(programs)
        for name in programs:
            with self.subTest(name):
                self.check(f"{name}.sample", [name])

    def test_fragments(self):
        self.check(HARNESS, included_by(HARNESS))

    def test_fragments_that_need_mpi(self):
        if not (BUILD / "mpi/libstepmark-mpi.so").exists():
            self.skipTest("MPI is not built")
        mpi = shlex.split(run("pkg-config", "--cflags", "--libs", "mpi-c").stdout)
        ours = library("stepmark-mpi", BUILD / "mpi", SOURCE / "mpi/include")
        self.check(MPI_HARNESS, included_by(MPI_HARNESS), *ours, *mpi)
