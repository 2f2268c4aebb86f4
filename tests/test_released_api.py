"""Every name and argument that has been released keeps working.

`fixtures/public_api.txt` only grows. Run this file as a script to add what is new.
"""

import inspect
import re
from pathlib import Path

import replaygrad as rg
from test_public_names import MODULES, public

PINNED = Path(__file__).parent / "fixtures" / "public_api.txt"

MARKS = ("/", "", "*", "=", "**")


def arguments(thing):
    """Each argument with the mark of its kind and its default, such as `=alpha:1`."""
    try:
        given = inspect.signature(thing).parameters.values()
    except (TypeError, ValueError):
        return []

    def default(parameter):
        text = re.sub(r" at 0x\w+", "", repr(parameter.default)).replace(" ", "")
        return "" if parameter.default is parameter.empty else f":{text}"

    return [f"{MARKS[p.kind]}{p.name}{default(p)}" for p in given]


def present():
    named = {f"{m.__name__}.{name}": getattr(m, name) for m in MODULES for name in m.__all__}
    named["compiled_function"] = type(rg.compile(abs))
    found = {name: arguments(thing) for name, thing in named.items()}
    listed = pinned()
    for name, cls in named.items():
        if inspect.isclass(cls) and not issubclass(cls, Exception):
            # What a public base has is listed there, unless it was released here first.
            bases = [base for base in cls.__mro__[1:] if base in (*named.values(), tuple, dict)]
            own = public(dir(cls)).difference(*map(dir, bases))
            own |= {member for member in dir(cls) if f"{name}.{member}" in listed}
            found |= {f"{name}.{member}": arguments(getattr(cls, member)) for member in own}
    return found


def pinned():
    lines = PINNED.read_text(encoding="utf-8").splitlines()
    return {name: rest for name, *rest in map(str.split, lines)}


def extends(new, old):
    """Whether every call that fitted the old arguments means the same with the new."""
    # An argument that was required may gain a default.
    new = [bare if (bare := a.partition(":")[0]) in old else a for a in new]
    new_order, old_order = ([a for a in args if a[0] not in "=*"] for args in (new, old))
    kept = all(a in new or a.removeprefix("=") in new for a in old)
    optional = all(a in old or ":" in a or a[0] == "*" for a in new)
    return kept and optional and new_order[: len(old_order)] == old_order


def test_what_was_released_is_still_there():
    now = present()
    assert [n for n, old in pinned().items() if n not in now or not extends(now[n], old)] == []


def test_what_is_public_is_pinned():
    assert present() == pinned(), "run tests/test_released_api.py"


def test_only_an_optional_argument_at_the_end_extends_a_signature():
    assert extends(["a", "b:1", "c:2", "=d:3"], ["a", "b:1"])
    assert extends(["a:0"], ["a"]) and not extends(["a"], ["a:0"])
    for new in (["a"], ["a", "b:2"], ["a", "c:2", "b:1"], ["a", "b:1", "=d"], ["a", "=b:1"]):
        assert not extends(new, ["a", "b:1"])


if __name__ == "__main__":
    test_what_was_released_is_still_there()
    lines = (" ".join((name, *args)) for name, args in sorted(present().items()))
    PINNED.write_text("\n".join(lines) + "\n", encoding="utf-8")
