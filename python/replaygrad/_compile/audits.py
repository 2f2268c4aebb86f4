"""Audits: a function is traced again now and then, and the new trace is compared with its plan.

No analysis of Python sees everything, but a trace takes only milliseconds.
"""

from .. import _core
from .._core import TraceError
from .recording import Notes

# The calls that are audited, counted from 0: these, and from then on every eightfold.
_EARLY = (3, 7, 15, 127)
NEVER = (1 << 64) - 1


def next_audit(replays: int) -> int:
    """Returns the first call from this one on that is audited."""
    due = next((call for call in _EARLY if call >= replays), _EARLY[-1])
    while due < replays:
        due = 8 * due + 7
    return due


def _are_equivalent(old: _core.Entry, new: _core.Entry) -> bool:
    programs = [each.notes.functions and each.notes.functions[2:] for each in (old, new)]
    return new.plan.is_equivalent(old.plan) and _core.same(*programs)


def _changed_value(old: Notes, new: Notes) -> str | None:
    for before, now in zip(old.observations, new.observations, strict=False):
        if before[:2] == now[:2] and not _core.same(before.value, now.value):
            values = (repr(each.value)[:60] for each in (before, now))
            return "{}() at {} gave {}, and now gives {}".format(now.function, now.site, *values)
    return None


def _changed_line(old: _core.Entry, new: _core.Entry) -> str | None:
    lines = [each.plan.explain().partition("\nplan")[0].splitlines() for each in (old, new)]
    for before, now in zip(*lines, strict=False):
        if before != now:
            return f"the graph had `{before.strip()}`, and now has `{now.strip()}`"
    atoms = [each.notes.functions.atoms if each.notes.functions else () for each in (old, new)]
    for before, now in zip(*atoms, strict=False):
        if not _core.same(before, now):
            return f"it returned or stored {before!r}, and now {now!r}"
    return None


def compare(old: _core.Entry, new: _core.Entry) -> None:
    """Raises unless a new trace for a call does what the plan for that call does."""
    if _are_equivalent(old, new):
        return
    found = [x for x in (_changed_value(old.notes, new.notes), _changed_line(old, new)) if x]
    causes = "; ".join(found) or "an array, or what it stores, has changed"
    raise TraceError(
        f"a new trace of the function differs from its plan: {causes}. So it depends on something "
        "that the guards cannot see, such as a clock or a file; pass that in as an argument, or "
        "turn audits off with check=False"
    )
