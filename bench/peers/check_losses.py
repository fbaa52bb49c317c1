"""Checks that a device trains the benchmark's models to the losses of `cpu`."""

import argparse
import json
import math
import subprocess
import sys

STEPS = 10
TOLERANCE = 1e-4


def last_loss(bench: str, workload: str, device: str) -> float:
    command = [bench, f"--workload={workload}", f"--device={device}", f"--steps={STEPS}"]
    loss = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["loss"]
    return math.nan if loss is None else float(loss)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bench", help="the path of stepmark-bench")
    parser.add_argument("device")
    parser.add_argument("workloads", nargs="*", default=["mlp", "cnn", "gpt"])
    options = parser.parse_args()
    failures = 0
    for workload in options.workloads:
        found, expected = (last_loss(options.bench, workload, on) for on in (options.device, "cpu"))
        agrees = math.isclose(found, expected, rel_tol=TOLERANCE)
        print(f"{workload}: {found:.7g}, and {expected:.7g} on cpu{'' if agrees else ': WRONG'}")
        failures += not agrees
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
