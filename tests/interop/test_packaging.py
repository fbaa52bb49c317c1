"""A wheel, the sdist and a git URL each install in a clean environment, where a model trains.

All three are made from the last commit, and each compiles the library.
"""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[2]

TRAINING = """
import sys, stepmark as sm
assert sm.__file__.startswith(sys.prefix)
x = sm.random.normal((64, 3))
y = x @ sm.asarray([[1.0], [-2.0], [3.0]])
model = sm.nn.Linear(3, 1)
optimizer = sm.optim.SGD(model.parameters(), lr=0.2)
for _ in range(100):
    optimizer.minimize(sm.mean(sm.square(model(x) - y)))
    sm.mark_step()
print([round(weight, 3) for weight in model.weight.tolist()[0]])
"""


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.check_output(command, cwd=cwd, env=environment, text=True)


def build(kind, folder):
    run("git", "clone", "--quiet", SOURCE, "clone", cwd=folder)
    run(sys.executable, "-m", "build", f"--{kind}", "--outdir=dist", "clone", cwd=folder)
    (archive,) = (folder / "dist").iterdir()
    return archive


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_an_installed_package_trains_a_model(kind, tmp_path):
    target = f"git+{SOURCE.as_uri()}" if kind == "git" else build(kind, tmp_path)
    if kind == "wheel":
        assert "-abi3-" in target.name
        names = zipfile.ZipFile(target).namelist()
        assert {"stepmark/py.typed", "stepmark/_core.pyi", "stepmark/_core.abi3.so"} <= set(names)
        assert all(name.startswith("stepmark/") or ".dist-info/" in name for name in names)
    run(sys.executable, "-m", "venv", "clean", cwd=tmp_path)
    python = tmp_path / "clean/bin/python"
    run(python, "-m", "pip", "install", "--quiet", target, cwd=tmp_path)
    assert run(python, "-c", TRAINING, cwd=tmp_path) == "[1.0, -2.0, 3.0]\n"
