"""From the same weights and batches, Stepmark's training steps give PyTorch's losses."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("STEPMARK_BUILD", SOURCE / "build"))
STEPS = 20

sys.path.insert(0, str(SOURCE / "bench/peers"))
import peer_torch  # noqa: E402
import workloads  # noqa: E402


def stepmark_losses(name, workload, path):
    arrays = dict(workload.arrays)
    for index, (inputs, labels) in enumerate(workload.batches):
        arrays |= {f"batch.{index}.inputs": inputs, f"batch.{index}.labels": labels}
    save_file(arrays, path)
    command = [BUILD / "bench/stepmark-bench", f"--workload={name}", f"--steps={STEPS}"]
    output = subprocess.run([*command, "--data", path], stdout=subprocess.PIPE, check=True).stdout
    return json.loads(output)["losses"]


@pytest.mark.parametrize("name", ["mlp", "cnn", "gpt", "churn"])
def test_twenty_steps_give_the_losses_of_pytorch(name, tmp_path):
    workload = workloads.WORKLOADS[name]()
    found = stepmark_losses(name, workload, tmp_path / "data.safetensors")
    step = peer_torch.build(workload, "eager")
    expected = [step() for _ in range(STEPS)]
    print(f"{name}: worst relative error {np.max(np.abs(np.divide(found, expected) - 1)):.1e}")
    np.testing.assert_allclose(found, expected, rtol=1e-3)
