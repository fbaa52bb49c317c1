"""Adds up the JSON logs of `meson test`, shows what failed, and prints "N passed, N failed".

A program that speaks TAP counts once for each of its tests. One that fails without naming a failed
test, as after a crash, a leak or a timeout, counts as one more failure. The exit status is 0 only
if some tests passed and none failed.
"""

import json
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any

LINES_SHOWN = 150
"""Of each stream of a failed program. All of it is in testlog.txt, beside the JSON log."""


def show_failure(run: dict[str, Any]) -> None:
    print(f"==== {run['name']}: {run['result']}, exit status {run['returncode']}")
    for stream in ("stderr", "stdout"):
        lines = (run.get(stream) or "").splitlines()
        lines = [line for line in lines if not re.match(r"ok |#$|# Running ", line)]
        print(*lines[-LINES_SHOWN:], sep="\n")


def count_run(run: dict[str, Any]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for line in re.findall(r"^(?:not )?ok\b.*", run["stdout"] or "", re.MULTILINE):
        if line.startswith("not"):
            counts["failed"] += 1
        else:
            counts["skipped" if "# SKIP" in line else "passed"] += 1

    if run["result"] not in ("OK", "SKIP"):
        show_failure(run)
        counts["failed"] = counts["failed"] or 1
    return counts or Counter(["passed" if run["result"] == "OK" else "skipped"])


def count_log(log: Path) -> Counter[str]:
    runs = log.read_text(encoding="utf-8").splitlines() if log.exists() else []
    if not runs:
        print(f"==== {log} holds no results")
        return Counter(failed=1)
    return sum((count_run(json.loads(run)) for run in runs), Counter[str]())


def main() -> int:
    counts = sum((count_log(Path(name)) for name in sys.argv[1:]), Counter[str]())
    skipped = f", {counts['skipped']} skipped" if counts["skipped"] else ""
    print(f"{counts['passed']} passed, {counts['failed']} failed{skipped}")
    return 0 if counts["passed"] and not counts["failed"] else 1


if __name__ == "__main__":
    sys.exit(main())
