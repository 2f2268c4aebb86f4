"""What `gpu_check.py` finds, and the JSON file that keeps it."""

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from processes import DeadlineError, WorkerError

Status = Literal["cut", "agrees", "absent", "unable", "failed", "timed out", "differs", "unchecked"]


@dataclass
class Cell:
    """One contender on one case, in one form. It has times only if its results agree."""

    contender: str
    form: str = ""
    status: Status = "cut"
    reason: str = ""
    # The end of what a process that failed had printed.
    log: str = ""
    losses: list[float] = field(default_factory=list)
    # The median of each round.
    seconds: list[float] = field(default_factory=list)

    def fail(self, error: WorkerError) -> None:
        """Records that its process crashed or was killed."""
        self.status = "timed out" if isinstance(error, DeadlineError) else "failed"
        self.reason, self.log, self.seconds = reason(error), str(error), []


@dataclass
class Tests:
    """The outcome of the GPU tests so far."""

    collected: int = 0
    passed: int = 0
    skipped: int = 0
    # The end of each failure's traceback, by the name of the test.
    failed: dict[str, str] = field(default_factory=dict)
    # Those that began and did not end, among which is any that hangs.
    running: list[str] = field(default_factory=list)
    # Why pytest did not run to its end.
    problem: str = ""


@dataclass
class Results:
    """All of a run. It is valid at any moment, so a run that is killed can still be shown."""

    machine: str
    # `rg.gpu.info()`
    adapter: dict[str, Any]
    method: str = ""
    # By the title of a contender: its version and device, or else why it could not start.
    versions: dict[str, str] = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)
    tests: Tests | None = None
    # By stage, and then by case.
    races: dict[str, dict[str, list[Cell]]] = field(default_factory=dict)
    # By case: `rg.gpu.counters()` for one step, or else why it has no profile.
    counters: dict[str, dict[str, int]] = field(default_factory=dict)
    unprofiled: dict[str, str] = field(default_factory=dict)
    # By stage: the cases that were planned and have not been finished.
    remaining: dict[str, list[str]] = field(default_factory=dict)
    stage_seconds: dict[str, float] = field(default_factory=dict)

    @property
    def is_software(self) -> bool:
        """Whether the adapter imitates a GPU, so that no time may be kept or shown."""
        return bool(self.adapter["kind"] == "software")

    def save(self, path: Path) -> None:
        """Writes the file that `load` reads."""
        write_atomically(path, json.dumps(self, default=vars))


def load(path: Path) -> Results:
    """Reads the results of a run. It raises `ValueError` for a file of anything else."""
    try:
        fields = json.loads(path.read_text(encoding="utf-8"))
        fields["tests"] = fields["tests"] and Tests(**fields["tests"])
        for rows in fields["races"].values():
            rows.update({case: [Cell(**cell) for cell in row] for case, row in rows.items()})
        return Results(**fields)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"it is not a results.json of this script ({error!r})") from error


def write_atomically(path: Path, text: str) -> None:
    """Leaves the old text or the new one, whenever the process is killed."""
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text(text, encoding="utf-8")
    os.replace(partial, path)


def reason(error: WorkerError) -> str:
    """Returns the one line that best says why a process failed: its exception, or its status."""
    raised = re.findall(r"^[\w.]*(?:Error|Exception): (.+)", str(error), re.MULTILINE)
    return str(raised[-1]) if raised else str(error).partition("\n")[0]
