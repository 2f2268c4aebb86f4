"""Runs pytest, and writes each event to a file at once, so that killing it loses no outcome.

The first argument is the file, and the others are pytest's. A line is the JSON of a kind of event,
the name of a test, and a detail.
"""

import json
import sys
from collections.abc import Sequence
from typing import TextIO

import pytest

_TRACEBACK_CHARACTERS = 1500


class Recorder:
    """A plugin. Under xdist it runs in the main process, which hears from all the others."""

    def __init__(self, file: TextIO) -> None:
        self._file = file

    def _write(self, kind: str, name: str = "", detail: object = None) -> None:
        print(json.dumps([kind, name, detail]), file=self._file, flush=True)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._write("collected", detail=len(session.items))

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._write("collected", detail=len(ids))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._write("failed", report.nodeid, report.longreprtext[-_TRACEBACK_CHARACTERS:])

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._write("started", nodeid)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            self._write(report.outcome, report.nodeid, report.longreprtext[-_TRACEBACK_CHARACTERS:])


if __name__ == "__main__":
    with open(sys.argv[1], "w", encoding="utf-8") as events:
        sys.exit(pytest.main(sys.argv[2:], plugins=[Recorder(events)]))
