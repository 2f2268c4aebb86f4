"""Copies a function's code with a hook at each instruction that reads, stores or calls.

A hook is a constant that is applied as `hook[operand]`, because that takes the same stack in every
Python, where the calling convention does not, and can give `NotImplemented`. Several operands
travel as a tuple. Lines and columns are kept, so tracebacks, debuggers and coverage see the
original.
"""

import dis
import functools
import sys
from collections.abc import Callable
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_GENERATOR, CO_OPTIMIZED
from types import CodeType
from typing import Any, NamedTuple

from ..._core import TraceError
from ..guards import Site
from .bytecode import Handler, Instruction, Op, decode, encode
from .hooks import Hook

_VERSION = sys.version_info[:2]
# Bytecode changes with each Python, and a wrong copy of it would crash the interpreter.
_NEWEST_KNOWN = 3, 15
_OPERATORS = [symbol for _, symbol in vars(dis)["_nb_ops"]]
_SUBSCRIPT = ("BINARY_OP", _OPERATORS.index("[]")) if "[]" in _OPERATORS else ("BINARY_SUBSCR", 0)
_APPLY = [("SWAP", 2), _SUBSCRIPT]
_POP = [("POP_TOP", 0)]
_LOAD_CELL = "LOAD_CLOSURE" if _VERSION < (3, 13) else "LOAD_FAST"
# A call has a slot for `self` beside the callable, which has been above it since 3.13.
_NO_SELF = [("PUSH_NULL", 0), *[("SWAP", 2)] * (_VERSION < (3, 13))]
# The most that a hook adds to the stack.
_STACK = 4

# The instructions that use an object's contents: the hook, and how deep the object lies.
_USES = {
    **dict.fromkeys(
        (
            *("GET_ITER", "GET_YIELD_FROM_ITER", "UNPACK_SEQUENCE", "UNPACK_EX"),
            *("LIST_EXTEND", "SET_UPDATE", "DICT_MERGE", "DICT_UPDATE", "GET_LEN"),
        ),
        ("iterate", 1),
    ),
    **dict.fromkeys(("FORMAT_SIMPLE", "CONVERT_VALUE"), ("use", 1)),
    **dict.fromkeys(("UNARY_NEGATIVE", "UNARY_POSITIVE", "UNARY_INVERT"), ("use", 1)),
    **dict.fromkeys(("BEFORE_WITH", "LOAD_SPECIAL"), ("enter", 1)),
    "FORMAT_WITH_SPEC": ("use", 2),
    "MATCH_KEYS": ("use", 2),
    "MATCH_CLASS": ("match", 3),
}
_TRUTH_TESTS = ("TO_BOOL",) if _VERSION >= (3, 13) else ("UNARY_NOT", "_IF_TRUE", "_IF_FALSE")
# The instructions that a hook stands for: the hook, its operands, and whether it gives a result.
_REPLACED = {
    "BINARY_SUBSCR": ("get_item", 2, True),
    "STORE_SUBSCR": ("set_item", 3, False),
    "DELETE_SUBSCR": ("delete_item", 2, False),
    "STORE_ATTR": ("set_attribute", 2, False),
    "DELETE_ATTR": ("delete_attribute", 1, False),
    "STORE_GLOBAL": ("set_global", 1, False),
}


class _Origin(NamedTuple):
    """The last constant of instrumented code."""

    code: CodeType


def original(code: CodeType) -> CodeType:
    """Returns the code of which this is the instrumented copy, or else itself."""
    last = code.co_consts[-1] if code.co_consts else None
    return last.code if type(last) is _Origin else code


def can_instrument(code: CodeType) -> bool:
    """Whether it is a function's, and no coroutine's."""
    return code.co_flags & (CO_OPTIMIZED | CO_COROUTINE | CO_ASYNC_GENERATOR) == CO_OPTIMIZED


def instrumented(code: CodeType) -> CodeType:
    """Returns the copy with hooks. Outside a trace it does just what the original does."""
    if _VERSION > _NEWEST_KNOWN:
        raise TraceError(
            "this replaygrad can trace your code on Python up to {}.{}, and this is {}.{}; upgrade "
            "replaygrad, or use an older Python".format(*_NEWEST_KNOWN, *_VERSION)
        )
    return _instrumented(code, id(code))


# Code objects compare equal whatever their file, so the address is in the key.
@functools.lru_cache(maxsize=4096)
def _instrumented(code: CodeType, address: int) -> CodeType:
    return _Writer(code).finish()


def _pushes_no_self(name: str, argument: int) -> bool:
    flagged = ("LOAD_GLOBAL",) if _VERSION < (3, 12) else ("LOAD_GLOBAL", "LOAD_ATTR")
    is_flagged = name in (*flagged, "LOAD_SUPER_ATTR") and bool(argument & 1)
    return is_flagged or name == "LOAD_METHOD"


def _plain_calls(code: CodeType, listing: list[Instruction], handlers: list[Handler]) -> set[int]:
    """Returns the calls whose lower slot is empty, before 3.13. Those of decorators, of
    comprehensions and of `__exit__` hold their callable there instead."""
    pending = [(0, int(bool(code.co_flags & CO_GENERATOR)), frozenset[int]())]
    covers = {place: each for each in handlers for place in range(each.start, each.end)}
    seen, found = set(), set()
    while pending:
        place, depth, empty = pending.pop()
        if place in seen or place == len(listing):
            continue
        seen.add(place)
        name, argument, _, target = listing[place]
        if handler := covers.get(place):
            kept, has_place = divmod(handler.depth_and_flag, 2)
            below = frozenset(slot for slot in empty if slot < kept)
            pending.append((handler.target, kept + has_place + 1, below))
        opcode = dis.opmap[name]
        effect = functools.partial(dis.stack_effect, opcode, *[argument] * (opcode >= 90))
        after = depth + effect(jump=False)
        if name in ("CALL", "CALL_FUNCTION_EX"):
            if after - 1 in empty:
                found.add(place)
            empty -= {after - 1}
        elif name == "PUSH_NULL" or _pushes_no_self(name, argument):
            empty |= {depth if name == "PUSH_NULL" else after - 2}
        if target is not None:
            pending.append((target, depth + effect(jump=True), empty))
        ends = name.startswith(("RETURN_V", "RETURN_C", "RAISE", "RERAISE", "JUMP_B", "JUMP_F"))
        if not ends:
            pending.append((place + 1, after, empty))
    return found


class _Writer:
    def __init__(self, code: CodeType) -> None:
        self._code, self._constants = code, list(code.co_consts)
        self._listing, self._handlers = decode(code)
        self._site = Site(code.co_filename, code.co_firstlineno)

    def finish(self) -> CodeType:
        code, listing = self._code, self._listing
        groups = []
        is_old = _VERSION < (3, 13)
        calls = _plain_calls(code, listing, self._handlers) if is_old else range(len(listing))
        for place, (name, argument, position, _) in enumerate(listing):
            self._site = Site(code.co_filename, position[0] or self._site.line)
            groups.append(self._group(place, name, argument))
            if name in ("CALL", "CALL_KW", "CALL_FUNCTION_EX") and place in calls:
                first = place
                while listing[first - 1].name in ("PRECALL", "KW_NAMES"):
                    first -= 1
                groups[first] = self._before_call(name, argument) + groups[first]
        return encode(
            code,
            listing,
            self._handlers,
            groups,
            co_consts=(*self._constants, _Origin(code)),
            co_stacksize=code.co_stacksize + _STACK,
        )

    def _hook(self, action: str, detail: Any = None, operands: int = 1) -> list[Op]:
        """Replaces so many items on top of the stack by the hook's result."""
        self._constants.append(Hook(action, detail, self._site))
        gather = [("BUILD_TUPLE", operands)] * (operands != 1)
        return [*gather, ("LOAD_CONST", len(self._constants) - 1), *_APPLY]

    def _hook_at(self, depth: int, action: str) -> list[Op]:
        swap = [("SWAP", depth)] * (depth > 1)
        return swap + self._hook(action) + swap

    def _before_call(self, name: str, argument: int) -> list[Op]:
        below_self = int(_VERSION >= (3, 13))
        if name != "CALL_FUNCTION_EX":
            return self._hook_at(argument + 1 + (name == "CALL_KW") + below_self, "callee")
        depth = 1 + (1 if _VERSION >= (3, 14) else argument & 1)
        return self._hook_at(depth, "iterate") + self._hook_at(depth + 1 + below_self, "callee")

    def _group(self, place: int, name: str, argument: int) -> list[Op]:
        own, names = [(name, argument)], self._code.co_names
        symbol = _OPERATORS[argument] if name == "BINARY_OP" else ""
        no_self = _NO_SELF * _pushes_no_self(name, argument)
        if name in ("BINARY_SLICE", "STORE_SLICE"):
            subscript = name.replace("SLICE", "SUBSCR")
            return [("BUILD_SLICE", 2), *self._group(place, subscript, 0)]
        if name in _REPLACED or symbol == "[]":
            action, operands, gives = _REPLACED["BINARY_SUBSCR" if symbol else name]
            detail = None if "item" in action else names[argument]
            return self._hook(action, detail, operands) + _POP * (not gives)
        if name in ("LOAD_ATTR", "LOAD_METHOD"):
            return self._hook("get_attribute", names[argument >> (_VERSION >= (3, 12))]) + no_self
        if name == "LOAD_SUPER_ATTR":
            found = self._hook("make_super", operands=3)
            return found + self._hook("get_attribute", names[argument >> 2]) + no_self
        if name == "IMPORT_FROM":
            return [*own, ("COPY", 2), *self._hook("import_from", names[argument], 2)]
        if name == "LOAD_GLOBAL":
            return [
                (name, argument & ~1),
                *self._hook("get_global", names[argument >> 1]),
                *no_self,
            ]
        if name == "DELETE_GLOBAL":
            return self._hook("delete_global", names[argument], 0) + _POP
        if name.endswith("_DEREF"):
            return self._cell(name, argument)
        if symbol.endswith("="):
            return self._hook("in_place", symbol, 2)
        if name in ("BINARY_OP", "COMPARE_OP"):
            return [("COPY", 2), ("COPY", 2), *self._hook("combine", symbol, 2), *_POP, *own]
        if name in ("CONTAINS_OP", "IS_OP"):
            pair = self._hook("identify" if name == "IS_OP" else "contain", operands=2)
            return [*pair, ("UNPACK_SEQUENCE", 2), ("SWAP", 2), *own]
        if name in _USES:
            return self._hook_at(*_USES[name][::-1]) + own
        if name == "FORMAT_VALUE":
            return self._hook_at(1 + bool(argument & 4), "use") + own
        if any(part in name for part in _TRUTH_TESTS):
            return self._hook("test") + own
        if name in ("MAKE_FUNCTION", "SET_FUNCTION_ATTRIBUTE"):
            is_whole = self._listing[place + 1].name != "SET_FUNCTION_ATTRIBUTE"
            return own + self._hook("define", self._code.co_cellvars) if is_whole else own
        return own

    def _cell(self, name: str, argument: int) -> list[Op]:
        """A function's own cells are never from outside."""
        name_of: Callable[[int], str] = self._code._varname_from_oparg  # type: ignore[attr-defined]
        variable, own, cell = name_of(argument), [(name, argument)], [(_LOAD_CELL, argument)]
        if variable not in self._code.co_freevars or variable == "__class__":
            return own
        if name == "LOAD_DEREF":
            return own + cell + self._hook("get_cell", variable, 2)
        if name == "STORE_DEREF":
            return cell + self._hook("set_cell", variable, 2) + _POP
        return cell + self._hook("delete_cell", variable) + _POP if name == "DELETE_DEREF" else own
