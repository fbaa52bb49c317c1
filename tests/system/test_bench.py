"""The benchmark programs report what they ran. Nothing here depends on how long it took."""

import argparse
import json
import math
import sys
from unittest import mock
from xml.etree import ElementTree

from support import BUILD, SOURCE, TestWithFolder, run

BENCH = BUILD / "bench/stepmark-bench"
TIMES = {"first_step_ms", "median_step_ms", "min_step_ms", "total_ms"}

sys.path.insert(0, str(SOURCE / "bench/peers"))
import compare  # noqa: E402
import growth  # noqa: E402
import report  # noqa: E402


class Bench(TestWithFolder):
    def bench(self, workload):
        options = ["--workload", workload, "--steps=3", "--counters"]
        line = json.loads(run(BENCH, *options, environment={"TMPDIR": str(self.folder)}).stdout)
        self.assertEqual((line["workload"], line["steps"], line["capped"]), (workload, 3, False))
        self.assertLessEqual(TIMES | {"peer", "version", "peak_rss_mb"}, set(line))
        self.assertEqual(list(self.folder.iterdir()), [], "the cache folder was left behind")
        return line

    def test_every_steady_workload_runs_one_graph_in_each_step(self):
        for workload in set(compare.WORKLOAD_NAMES) - {"churn", "trace-replay"}:
            with self.subTest(workload):
                line = self.bench(workload)
                self.assertEqual(line["counters"]["cache_hits"], 2)
                self.assertEqual("loss" in line, workload in ("mlp", "primes", "cnn", "gpt"))

    def test_the_replayed_trace_is_not_hashed_in_each_step(self):
        counters = self.bench("trace-replay")["counters"]
        self.assertEqual((counters["replays"], counters["graphs_hashed"]), (2, 1))

    def test_churn_is_a_new_graph_in_each_step_and_starts_from_a_uniform_guess(self):
        line = self.bench("churn")
        self.assertEqual(line["counters"]["cache_hits"], 0)
        self.assertAlmostEqual(line["first_loss"], math.log(256), delta=0.1)

    def test_only_a_workload_with_layers_can_be_deepened(self):
        line = json.loads(run(BENCH, "--workload=trace", "--steps=1", "--depth-scale=3").stdout)
        self.assertEqual(line["depth_scale"], 3)
        self.assertIn("no depth", run(BENCH, "--workload=norm", "--depth-scale=2", status=1).stderr)

    def test_an_unknown_workload_gets_the_list(self):
        self.assertIn("mlp, cnn", run(BENCH, "--workload=nap", status=1).stderr)


class Compare(TestWithFolder):
    def compare(self, *outcomes):
        """Two rounds against one peer, where the runs take these times or raise these errors."""
        remaining = list(outcomes)

        def run_once(name, workload, options):
            outcome = remaining.pop(0)
            if isinstance(outcome, Exception):
                raise outcome
            return {"workload": workload, "median_step_ms": outcome}

        with mock.patch.object(compare, "run_once", run_once):
            entries = {"stepmark": report.Entry(), "jax": report.Entry()}
            for _ in range(2):
                compare.run_round("mlp", entries, None)
        self.assertEqual(remaining, [])
        return entries["jax"]

    def test_a_peer_is_set_against_the_runs_on_both_sides_of_it(self):
        self.assertEqual(self.compare(1, 6, 3, 3, 2, 5).ratios, [3, 0.5])

    def test_a_peer_that_fails_gets_no_ratio(self):
        entry = self.compare(1, compare.RunError("broken"), 1)
        self.assertEqual((entry.ratios, entry.error), ([], "broken"))

    def test_scalar_code_from_torch_compile_is_refused(self):
        done = mock.Mock(returncode=0, stdout='{"vector_isa": "INVALID_VEC_ISA"}')
        with (
            mock.patch.object(compare.subprocess, "run", return_value=done),
            self.assertRaisesRegex(compare.RunError, "scalar code"),
        ):
            compare.run_once("torch-compile", "mlp", argparse.Namespace(limit=1, timeout=1))

    def test_the_report_names_the_closest_peer_and_shows_a_loss(self):
        def entry(milliseconds, *ratios):
            times = {"median_step_ms": milliseconds, "first_step_ms": 30, "peak_rss_mb": 9}
            return report.Entry([{"workload": "matmul", **times}], list(ratios))

        entries = {"stepmark": entry(20), "torch-eager": entry(40, 2), "jax": entry(10, 0.4, 0.6)}
        limits = {"flops": 2 * 1024**3 * 100, "bytes": 1}
        results = report.Results("a processor", limits, {"matmul": entries})
        self.assertEqual(
            report.summary_row("matmul", entries, limits),
            ["matmul", "20", "jax", "10", "0.50", "0.40 to 0.60", "50%", "", "30.0", "30.0", "9"],
        )
        words = list(ElementTree.fromstring(report.chart(results)).itertext())
        self.assertLessEqual({"matmul (jax)", "0.50"}, set(words))


class Growth(TestWithFolder):
    def rows(self, *outcomes):
        """Two scales, where the runs of Stepmark and PyTorch have these outcomes in turn."""
        with mock.patch.object(growth, "run_apart", side_effect=outcomes):
            return growth.compare("lookups", [1, 10], 1)

    def test_memory_is_a_fault_only_past_both_of_its_bounds(self):
        small, large = self.rows(
            *(growth.Run(60, 1, 5), growth.Run(10, 2, 5)),
            *(growth.Run(160, 12, 5), growth.Run(100, 24, 5)),
        )
        self.assertEqual(small[2:], ["60", "10", "6.00", "1.00", "2.00", "0.50", "1.0", ""])
        self.assertEqual(large[-2:], ["12.0", "too much memory"])

    def test_another_result_or_a_failure_is_a_fault(self):
        run = growth.Run(1, 1, 5)
        wrong, failed = self.rows(run, growth.Run(1, 1, 6), "stepmark failed", run)
        self.assertIn("results differ", wrong[-1])
        self.assertEqual((failed[4], failed[-1]), ("", "stepmark failed"))
