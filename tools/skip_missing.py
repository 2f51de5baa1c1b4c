"""A pytest plugin that skips what fails only for want of a package, for a Python that has no wheels of it yet."""

import re

import pytest

_MISSING = re.compile(r"^E +ModuleNotFoundError: No module named '(?!episodestore|tests|tools)(\w+)'", re.MULTILINE)


def _skipped_if_missing(report, path):
    missing = _MISSING.search(report.longreprtext) if report.failed else None
    if missing:
        report.outcome = "skipped"
        report.longrepr = (str(path), 1, f"{missing[1]} is not installed")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _skipped_if_missing((yield), collector.path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _skipped_if_missing((yield), item.path)
