"""The example back end builds against the installed tree alone, trains, and conforms."""

import json
import re
import shutil

from support import BUILD, PRINT_HASHES, SOURCE, TestWithInstall, run


def losses(output):
    return [float(loss) for loss in re.findall(r"loss (\S+)", output)]


class Outside(TestWithInstall):
    def build(self, name, *arguments):
        folder = shutil.copytree(SOURCE / "examples/backend", self.folder / "backend")
        strict = ["-std=c11", "-O1", "-Wall", "-Wextra", "-Werror"]
        run("cc", *strict, *arguments, *self.flags(), "-lm", "-o", name, cwd=folder)
        return folder / name

    def spans_of(self, path):
        """Checks a trace against the format's rules, and returns its spans."""
        events = json.loads(path.read_text(encoding="utf-8"))["traceEvents"]
        named = {event["tid"] for event in events if event["name"] == "thread_name"}
        spans = [event for event in events if event["ph"] == "X"]
        open_ends = {thread: [] for thread in named}
        for span in spans:
            start = round(span["ts"] * 1000)
            end = start + round(span["dur"] * 1000)
            ends = open_ends[span["tid"]]
            while ends and ends[-1] <= start:
                ends.pop()
            self.assertTrue(0 <= start <= end <= min(ends, default=end), span)
            ends.append(end)
        self.assertTrue(any(event["ph"] == "C" and event["args"]["bytes"] for event in events))
        return spans

    def test_it_trains_as_the_cpu_does_and_shows_in_the_profile(self):
        program = self.build("train", "toy.c", "train.c")
        trace = self.folder / "trace.json"
        output = run(program, "toy", trace, environment=self.environment).stdout
        expected = losses(run(program, "cpu", environment=self.environment).stdout)
        self.assertLess(losses(output)[-1], losses(output)[0] / 20)
        for loss, on_cpu in zip(losses(output), expected, strict=True):
            self.assertAlmostEqual(loss, on_cpu, delta=1e-4)
        self.assertRegex(output, r"% .* toy:0 +matmul  hidden\n")
        names = [span["name"] for span in self.spans_of(trace)]
        self.assertEqual([names.count(name) for name in ("train", "copy outputs")], [601, 601])

    def conformance_log(self, *flags, status=0):
        library = self.build("libtoy.so", "-shared", "-fPIC", *flags, "toy.c")
        chosen = {"STEPMARK_TEST_BACKEND": str(library), "STEPMARK_TEST_DEVICES": "toy"}
        suite = [BUILD / "tests/stepmark-tests", "--ignore-warnings", "--filter", "conformance/*"]
        return run(*suite, status=status, environment=self.environment | chosen).stderr

    def test_the_conformance_suite_runs_against_it(self):
        log = self.conformance_log()
        self.assertIn('the back end "toy" cannot run exp', log)
        self.assertNotIn("cannot run matmul for f32", log)

    def test_the_conformance_suite_fails_a_wrong_back_end(self):
        log = self.conformance_log("-Dtanh=atan", status=1)
        self.assertRegex(log, r"tanh.* on toy:0: .* expected")

    def test_the_environment_profiles_an_unchanged_program(self):
        program = self.build("hashes", PRINT_HASHES)
        trace = self.folder / "trace.json"
        plain = run(program, environment=self.environment)
        profiled = run(program, environment=self.environment | {"STEPMARK_PROFILE": str(trace)})
        self.assertEqual((profiled.stdout, profiled.stderr), (plain.stdout, ""))
        self.assertIn("kernel", {span["cat"] for span in self.spans_of(trace)})
