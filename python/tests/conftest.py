"""Where `CI` is set, only a test with the mark `gpu` may skip."""

import os

import pytest


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a GPU, so it may skip anywhere")


def fail_if_skipped_in_ci(report):
    if report.skipped and os.environ.get("CI") and "gpu" not in getattr(report, "keywords", ()):
        report.outcome, report.longrepr = "failed", f"CI skips nothing: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_skipped_in_ci((yield))
