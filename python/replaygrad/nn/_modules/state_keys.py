"""Explains why the keys of a state dict are not those of a module."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

# What torch.compile and DataParallel add to the keys of the module that they wrap.
_WRAPPERS = ("_orig_mod.", "module.")


def advice(state: Mapping[Any, object], missing: list[str], unexpected: list[Any]) -> str | None:
    """Returns how to get the missing keys from the unexpected ones, if there is a plain way."""
    wanted, spare = set(missing), {key for key in unexpected if isinstance(key, str)}
    for key in unexpected:
        if isinstance(inner := state[key], Mapping) and inner and _looks_like(inner, wanted):
            return f"The weights are one level down: pass state[{key!r}]"
    if prefix := _prefix(spare, wanted):
        return (
            f"Its keys have the prefix {prefix!r}; strip it with "
            f"{{k.removeprefix({prefix!r}): v for k, v in state.items()}}"
        )
    if prefix := _prefix(wanted, spare):
        return f"Its keys lack the prefix {prefix!r}; load it into the submodule {prefix[:-1]!r}"
    for part in _WRAPPERS:
        if any(key.replace(part, "") in wanted for key in spare):
            return (
                f"A wrapper put {part!r} in its keys; strip that with "
                f"{{k.replace({part!r}, ''): v for k, v in state.items()}}"
            )
    return None


def _looks_like(state: Mapping[Any, object], keys: set[str]) -> bool:
    names = {key for key in state if isinstance(key, str)}
    return bool(names & keys or _prefix(names, keys))


def _prefix(long: Collection[str], short: Collection[str]) -> str | None:
    """Returns the dotted prefix that turns more than half of the short keys into long ones."""
    counts = Counter(
        key[: at + 1]
        for key in sorted(long)
        for at, character in enumerate(key)
        if character == "." and key[at + 1 :] in short
    )
    return next((prefix for prefix, count in counts.most_common(1) if 2 * count > len(short)), None)
