"""The pages' Python samples run, and print what the pages say.

A fragment has a test here that names it and gives it its surroundings. Any other sample must be a
whole program.
"""

import contextlib
import importlib.util
import io
import os
import sys
from pathlib import Path

import numpy as np

import stepmark as sm
from manual import samples
from stepmark import nn
from support import TestWithFolder, run
from test_mpi import LOCAL

SAMPLES = samples("python")
IMAGES, LABELS = np.eye(4, 784, dtype=np.float32), np.arange(4)


class Samples(TestWithFolder):
    def execute(self, name, **names):
        """Returns the names that the sample leaves, with what it printed as "output"."""
        names |= {"sm": sm, "nn": nn}
        with contextlib.chdir(self.folder), contextlib.redirect_stdout(io.StringIO()) as output:
            exec(compile(SAMPLES[name].code, name, "exec"), names)
        self.assertIn(SAMPLES[name].output, output.getvalue())
        return names | {"output": output.getvalue()}

    def training(self):
        model = nn.Linear(784, 10)
        return {"model": model, "optimizer": sm.optim.SGD(model.parameters(), lr=1.0)}

    def test_whole_programs(self):
        programs = [name for name in SAMPLES if f'"{name}"' not in Path(__file__).read_text()]
        self.assertTrue(programs)
        for name in programs:
            with self.subTest(name):
                result = run(sys.executable, "-B", "-c", SAMPLES[name].code, cwd=self.folder)
                self.assertIn(SAMPLES[name].output, result.stdout)

    def test_the_training_loop_learns(self):
        names = self.execute("python.python", batches=[(IMAGES, LABELS)] * 50)
        self.assertLess(float(names["output"]), 2)

    def test_a_report_names_the_line(self):
        names = self.execute("python.looking-inside", x=sm.ones(3), w=sm.ones(3), any_object=self)
        self.assertIs(sm.get_metadata(names["y"], "origin"), self)
        self.assertIn("compiled", names["output"])

    def test_a_replayed_step_learns(self):
        update = self.execute("python.replay", **self.training())["update"]
        losses = [float(update(sm.asarray(IMAGES), sm.asarray(LABELS), 1.0)) for _ in range(3)]
        self.assertTrue(losses[0] > losses[1] > losses[2], losses)

    def test_a_group_of_one_learns(self):
        if not importlib.util.find_spec("stepmark._mpi"):
            self.skipTest("MPI is not built")
        os.environ.update(LOCAL)
        x, y, names = sm.asarray(IMAGES), sm.asarray(LABELS), self.training()
        before = float(nn.cross_entropy(names["model"](x), y))
        self.execute("distributed.the-loop", batches_of=lambda rank, size: [(x, y)], **names)
        self.assertLess(float(nn.cross_entropy(names["model"](x), y)), before)
