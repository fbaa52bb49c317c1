"""Runs some of a Criterion program's tests on Vulkan with every check on: run.py PROGRAM FILTER

It reports in TAP, with two more tests: that the validation layer said nothing, even while a device
closed, and that spirv-val accepts every kernel that was compiled.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path


def run_tests(program, pattern, folder):
    environment = {
        # Lavapipe spends most of its time in LLVM's optimizer, and these kernels run only once.
        "GALLIVM_PERF": "nopt",
        "MESA_SHADER_CACHE_DIR": str(folder / "mesa"),
        **os.environ,
        "STEPMARK_TEST_DEVICES": "vulkan",
        "STEPMARK_VULKAN_CHECK": "1",
        "STEPMARK_VULKAN_DUMP": str(folder),
        "STEPMARK_CACHE_DIR": str(folder / "cache"),
        "VK_LAYER_ENABLES": "VALIDATION_CHECK_ENABLE_SYNCHRONIZATION_VALIDATION_QUEUE_SUBMIT",
    }
    command = [program, "--tap=/dev/stdout", "--filter", pattern]
    return subprocess.run(
        command, capture_output=True, text=True, errors="replace", env=environment
    )


def is_valid(kernel):
    return subprocess.run(["spirv-val", "--target-env", "vulkan1.2", kernel]).returncode == 0


def main():
    program, pattern = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        done = run_tests(program, pattern, Path(folder))
        kernels = list(Path(folder).glob("*.spv"))
        invalid = [kernel for kernel in kernels if not is_valid(kernel)]
    sys.stderr.write(done.stderr)
    results = [
        (verdict == "ok", name)
        for verdict, name in re.findall(r"^(ok|not ok)[ \d]*- (.*)", done.stdout, re.MULTILINE)
        if "# SKIP" not in name
    ]
    ran = bool(results)
    results += [
        ("Vulkan validation" not in done.stderr, "the validation layer said nothing"),
        (bool(kernels) and not invalid, f"spirv-val accepts all {len(kernels)} kernels"),
    ]
    print(f"1..{len(results)}")
    for number, (passed, name) in enumerate(results, 1):
        print(f"{'ok' if passed else 'not ok'} {number} - {name}")
    return done.returncode if ran else 1


if __name__ == "__main__":
    sys.exit(main())
