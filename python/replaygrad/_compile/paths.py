"""Finds in a function's bytecode what it can read from outside, such as `cfg.beta` or `w["a"]`."""

import dis
import functools
from types import CodeType
from typing import NamedTuple

_ATTRIBUTE = {"LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR"}
_CONSTANT = {"LOAD_CONST", "LOAD_SMALL_INT"}
_STORES = {"STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF"}


class AccessPath(NamedTuple):
    """A variable, and the attributes and constant items that are taken from it in one go."""

    is_global: bool
    name: str
    # Each step is whether it takes an attribute, and the attribute's name or the item's key.
    steps: tuple[tuple[bool, object], ...]
    line: int


class Reads(NamedTuple):
    """What one function's code mentions."""

    paths: tuple[AccessPath, ...]
    # Every name and string that could name an attribute.
    names: frozenset[str]
    # The line that assigns to a name.
    stores: dict[str, int]
    # The modules that it imports, by names that start with dots if they are relative.
    imports: dict[str, int]


@functools.lru_cache(maxsize=4096)
def reads_of(code: CodeType, filename: str) -> Reads:
    """Returns what `code` mentions. The file name is in the key, as code objects ignore it.

    Bytecode that is not recognised ends a path early, which only makes the guards wider.
    """
    instructions = [i for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG"]
    paths: dict[tuple[object, ...], AccessPath] = {}
    stores, imports = {}, {}
    for place, instruction in enumerate(instructions):
        op, argument = instruction.opname, instruction.argval
        line = (instruction.positions and instruction.positions.lineno) or code.co_firstlineno
        if op in _STORES:
            stores[argument] = line
        if op == "IMPORT_NAME":
            level = instructions[place - 2].argval
            imports["." * (level if type(level) is int else 0) + argument] = line
        is_global = op in ("LOAD_GLOBAL", "STORE_GLOBAL")
        if is_global or "LOAD_FAST" in op or op == "LOAD_DEREF":
            # Newer Pythons load two variables in one instruction.
            *others, last = argument if isinstance(argument, tuple) else (argument,)
            steps = () if op == "STORE_GLOBAL" else _steps(instructions, place + 1)
            for path in (
                *(AccessPath(False, name, (), line) for name in others),
                AccessPath(is_global, last, steps, line),
            ):
                paths.setdefault(path[:3], path)
            if name := _name_asked_for(instructions, place, steps):
                path = AccessPath(is_global, last, (*steps, (True, name)), line)
                paths.setdefault(path[:3], path)
    # A class pattern keeps the names of its attributes in a tuple.
    constants = (x for c in code.co_consts for x in (c if type(c) is tuple else (c,)))
    strings = (constant for constant in constants if isinstance(constant, str))
    return Reads(tuple(paths.values()), frozenset((*code.co_names, *strings)), stores, imports)


def _name_asked_for(
    instructions: list[dis.Instruction], place: int, steps: tuple[tuple[bool, object], ...]
) -> str | None:
    """Returns the name in `getattr(path, "name")`, if the path at `place` stands in such a call."""
    if instructions[place - 1].argval not in ("getattr", "hasattr"):
        return None
    after = instructions[place + 1 + sum(1 if is_attribute else 2 for is_attribute, _ in steps)]
    return after.argval if after.opname in _CONSTANT and type(after.argval) is str else None


def _steps(instructions: list[dis.Instruction], place: int) -> tuple[tuple[bool, object], ...]:
    steps: list[tuple[bool, object]] = []
    while place + 1 < len(instructions):
        first, second = instructions[place : place + 2]
        if first.opname in _ATTRIBUTE:
            steps.append((True, first.argval))
            place += 1
        elif (
            first.opname in _CONSTANT
            and type(first.argval) in (int, str)
            and (second.opname == "BINARY_SUBSCR" or second.argrepr == "[]")
        ):
            steps.append((False, first.argval))
            place += 2
        else:
            break
    return tuple(steps)
