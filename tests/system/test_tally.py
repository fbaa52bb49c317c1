"""The last line of scripts/test never hides a failure."""

import json
import sys

from support import SOURCE, TestWithFolder, run


class Tally(TestWithFolder):
    def tally(self, *runs, status):
        log = self.folder / "testlog.json"
        entries = [
            {"name": "program", "result": result, "returncode": 0, "stdout": output}
            for result, output in runs
        ]
        log.write_text("".join(json.dumps(entry) + "\n" for entry in entries))
        output = run(sys.executable, SOURCE / "scripts/tally.py", log, status=status).stdout
        return output.splitlines()[-1]

    def test_each_tap_line_counts_and_a_plain_program_counts_once(self):
        line = self.tally(("OK", "1..3\nok - a\nok - b # SKIP\nok - c\n"), ("OK", ""), status=0)
        self.assertEqual(line, "3 passed, 0 failed, 1 skipped")

    def test_failed_tests_are_counted(self):
        line = self.tally(("ERROR", "ok 1\nnot ok 2\nnot ok 3\n"), status=1)
        self.assertEqual(line, "1 passed, 2 failed")

    def test_a_crash_after_passing_tests_is_a_failure(self):
        self.assertEqual(self.tally(("ERROR", "ok 1\n"), status=1), "1 passed, 1 failed")

    def test_no_results_are_a_failure(self):
        self.assertEqual(self.tally(status=1), "0 passed, 1 failed")
