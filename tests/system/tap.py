"""Runs one module of this folder and reports in TAP, for `meson test`: tap.py MODULE"""

import sys
import unittest


def cases_of(suite):
    for item in suite:
        yield from cases_of(item) if isinstance(item, unittest.TestSuite) else [item]


def main():
    cases = list(cases_of(unittest.defaultTestLoader.loadTestsFromName(sys.argv[1])))
    print(f"1..{len(cases)}")
    for number, case in enumerate(cases, 1):
        result = unittest.TestResult()
        case.run(result)
        verdict = "ok" if result.wasSuccessful() else "not ok"
        skip = "".join(f" # SKIP {reason}" for _, reason in result.skipped)
        print(f"{verdict} {number} - {case.id()}{skip}")
        for part, trace in result.errors + result.failures:
            print(*(f"# {line}" for line in [part, *trace.splitlines()]), sep="\n")


if __name__ == "__main__":
    main()
