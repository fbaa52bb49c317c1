"""A pytest plugin that speaks TAP, so that `meson test` counts each test."""

numbered = []


def pytest_runtest_logreport(report):
    if report.when == "call" or not report.passed:
        numbered.append(report.nodeid)
        verdict = "not ok" if report.failed else "ok"
        name = report.nodeid.replace("#", "")
        print(f"{verdict} {len(numbered)} - {name}{' # SKIP' if report.skipped else ''}")
        for line in report.longreprtext.splitlines():
            print("#", line)


def pytest_collectreport(report):
    if report.failed:
        pytest_runtest_logreport(report)


def pytest_sessionfinish():
    print(f"1..{len(numbered)}")
