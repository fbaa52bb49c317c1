"""Jobs of several local ranks, which talk through shared memory alone."""

import json
import os
import random
import re
import subprocess

import test_classifiers
from support import BUILD, SOURCE, TestWithFolder, TestWithInstall, run

SCENARIOS = BUILD / "tests/mpi/mpi-scenarios"
EXAMPLE = BUILD / "examples/data_parallel"
BENCH = BUILD / "bench/stepmark-bench-mpi"

LOCAL = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",  # containers may forbid the others
    "OMPI_MCA_oob_tcp_if_include": "127.0.0.0/8",
    "OMPI_MCA_plm": "isolated",  # needs no ssh
    "OMPI_MCA_ess_singleton_isolated": "1",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
}
TIMED_OUT = 110


def launch(ranks, *command):
    options = ["--oversubscribe", "--bind-to", "none", "--timeout", "120", "-n", str(ranks)]
    return ["mpirun", *options, *map(str, command)]


def mpirun(ranks, *command, status=0, **environment):
    return run(*launch(ranks, *command), status=status, environment=LOCAL | environment)


class Scenarios(TestWithFolder):
    def assert_all_pass(self, ranks, device):
        passed = re.findall(r"^passed: (\w+)", mpirun(ranks, SCENARIOS, device).stdout, re.M)
        self.assertEqual(len(passed), 18, passed)

    def test_on_two_ranks(self):
        self.assert_all_pass(2, "cpu")

    def test_on_four_ranks(self):
        self.assert_all_pass(4, "cpu")

    def test_on_three_ranks_of_the_reference_device(self):
        self.assert_all_pass(3, "ref")

    def test_on_two_ranks_of_vulkan(self):
        if "vulkan" not in run(BUILD / "cli/stepmark", "devices").stdout:
            self.skipTest("there is no Vulkan device")
        self.assert_all_pass(2, "vulkan")

    def test_too_low_a_thread_level_is_refused(self):
        mpirun(1, SCENARIOS, "cpu", "funneled")

    def test_buckets_set_out_during_the_backward_pass_and_are_awaited_after_it(self):
        trace = self.folder / "trace.json"
        mpirun(1, SCENARIOS, "cpu", "profile", STEPMARK_PROFILE=str(trace))
        events = [e for e in json.loads(trace.read_text())["traceEvents"] if e["ph"] == "X"]
        letters = {"mpi.start": "s", "mpi.finish": "f", "matmul": "m"}
        order = "".join(
            letter
            for event in sorted(events, key=lambda event: event["ts"])
            for name, letter in letters.items()
            if name in event["name"]
        )
        self.assertRegex(order, r"^(m+s){3}fff$")

    def test_a_rank_that_dies_ends_the_job_and_leaves_a_whole_checkpoint(self):
        path = self.folder / "weights.safetensors"
        command = launch(2, SCENARIOS, "cpu", "dies", path)
        job = subprocess.run(command, env=os.environ | LOCAL, capture_output=True, check=False)
        self.assertNotIn(job.returncode, (0, TIMED_OUT))
        self.assertRegex(job.stdout + job.stderr, rb"rank 1 .* signal 9")
        content = path.read_bytes()
        start = 8 + int.from_bytes(content[:8], "little")
        self.assertEqual(set(json.loads(content[8:start])), set("abcdef"))
        self.assertEqual(len(content) - start, 3 * (12 * 12 + 12) * 4)

    def test_a_rank_that_finalizes_with_its_group_open_fails_the_others_next_collective(self):
        mpirun(3, SCENARIOS, "cpu", "finalizes")

    def test_a_rank_that_never_comes_is_given_up_on(self):
        said = mpirun(2, SCENARIOS, "cpu", "stalls", status=3).stderr
        self.assertRegex(said, r"did not answer within 0.05 s: rank 0 has all_reduce of 2 f32")


class Programs(TestWithFolder):
    def example(self):
        if not EXAMPLE.exists():
            self.skipTest("the examples are not built")
        for part, count in (("train", 100), ("t10k", 20)):
            images, labels = test_classifiers.draw_part(count, random.Random(count))
            (self.folder / f"{part}-images-idx3-ubyte").write_bytes(images)
            (self.folder / f"{part}-labels-idx1-ubyte").write_bytes(labels)
        return [EXAMPLE, "--data", self.folder, "--batch=15", "--epochs=4"]

    def test_the_example_learns_alike_on_two_ranks_and_with_no_launcher(self):
        saving = [*self.example(), "--checkpoint", self.folder / "run.safetensors"]
        outputs = [mpirun(2, *saving).stdout, run(*self.example(), environment=LOCAL).stdout]
        self.assertEqual([text.count("test accuracy: 100.00%\n") for text in outputs], [1, 1])
        for two, one in zip(*(re.findall(r"loss ([\d.]+)", text) for text in outputs), strict=True):
            self.assertAlmostEqual(float(two), float(one), delta=2e-4)

        resumed = run(*saving, "--resume", environment=LOCAL).stdout
        self.assertNotIn("epoch", resumed)
        self.assertIn("test accuracy: 100.00%\n", resumed)

    def test_the_benchmark_reports_its_ratio(self):
        if not BENCH.exists():
            self.skipTest("the benchmarks are not built")
        line = json.loads(mpirun(2, BENCH, "--turns=1").stdout)
        ratio = 2 * line["alone_step_ms"] / line["median_step_ms"]
        self.assertAlmostEqual(line["throughput_ratio"], ratio, delta=0.01)

    def run_python(self, script, *arguments, status=0):
        listed = json.loads((BUILD / "meson-info/intro-buildoptions.json").read_text())
        options = {option["name"]: option["value"] for option in listed}
        if options["python"] != "enabled":
            self.skipTest("the Python package is not built")
        command = [options["interpreter"], "-B", SOURCE / "tests/mpi" / script, *arguments]
        return mpirun(2, *command, status=status, PYTHONPATH=str(BUILD / "python"))

    def test_the_python_package_reaches_the_collectives(self):
        job = self.run_python("python_job.py", self.folder / "flag")
        self.assertEqual(job.stdout.count("passed"), 2)

    def test_one_ranks_exception_ends_a_job_that_finalizes_at_exit(self):
        job = self.run_python("failing_job.py", status=1)
        self.assertIn("ZeroDivisionError", job.stderr)


class Installed(TestWithInstall):
    def test_a_program_builds_from_the_pkg_config_file(self):
        program = self.folder / "scenarios"
        sources = sorted((SOURCE / "tests/mpi").glob("*.c"))
        run("cc", "-D_GNU_SOURCE", *sources, *self.flags("stepmark-mpi"), "-lm", "-o", program)
        mpirun(2, program, "cpu", "gradients", **self.environment)
