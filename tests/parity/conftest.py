"""The tests here need PyTorch, and are skipped without it.

With REPLAYGRAD_REQUIRE_TORCH=1, a missing PyTorch or any skipped test is a failure.
"""

import importlib.util
import os
import sys
from pathlib import Path

import pytest

IS_REQUIRED = os.environ.get("REPLAYGRAD_REQUIRE_TORCH") == "1"

# The workloads that are checked are the ones that are timed.
sys.path.append(str(Path(__file__).parents[2] / "benches"))


class ModuleNeedingTorch(pytest.Module):
    def collect(self):
        if importlib.util.find_spec("torch") is None:
            pytest.skip("PyTorch is not installed")
        return super().collect()


def pytest_pycollect_makemodule(module_path, parent):
    return ModuleNeedingTorch.from_parent(parent, path=module_path)


def failed_if_skipped(report):
    if IS_REQUIRED and report.skipped:
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longrepr
        report.outcome = "failed"
        report.longrepr = f"REPLAYGRAD_REQUIRE_TORCH=1 allows no skip. {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return failed_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return failed_if_skipped((yield))
