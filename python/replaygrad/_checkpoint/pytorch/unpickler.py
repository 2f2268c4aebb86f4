"""Reads a pickle of plain data, and leaves each name and call in it to a `PickleBuilder`.

`pickle.Unpickler` is not enough, even with its `find_class` replaced. A few bytes make it allocate
gigabytes for its memo, hash a tuple for ever, or set the attributes of what it was given.
"""

import io
import pickletools
from collections import Counter, OrderedDict
from typing import Any

from ..container import Unreadable, damaged
from .builders import PickleBuilder

_OPCODES = {opcode.code.encode("latin-1"): opcode for opcode in pickletools.opcodes}
_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "BINFLOAT", "BYTEARRAY8"),
    *("BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "BINBYTES", "SHORT_BINBYTES", "BINBYTES8"),
}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_EMPTY = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}
# Their arguments are text with escapes, which only protocol 0 has, and `torch.load` does not read.
_TEXTUAL = {"STRING", "UNICODE", "PERSID", "INST"}


def unpickle(file: io.BytesIO, builder: PickleBuilder) -> Any:
    """Returns the object of the next pickle in a file."""
    machine = _Machine(builder)
    while True:
        code = file.read(1)
        if code not in _OPCODES:
            raise damaged("its pickle has an unknown instruction" if code else "it is cut short")
        opcode = _OPCODES[code]
        builder.steps.spend(1)
        if opcode.name in _TEXTUAL:
            raise _unsupported(opcode.name)
        argument: Any
        if opcode.name == "GLOBAL":
            argument = [file.readline().removesuffix(b"\n").decode() for _ in range(2)]
        else:
            argument = opcode.arg and opcode.arg.reader(file)
        try:
            if opcode.name == "STOP":
                return machine.stack.pop()
            machine.run(opcode.name, argument)
        except LookupError:
            raise damaged(f"its pickle has nothing for {opcode.name} to work on") from None


def _unsupported(name: str) -> Unreadable:
    return Unreadable(
        f"is damaged, or holds more than data: its pickle has the instruction {name}; save tensors "
        "and plain containers, with the default protocol"
    )


class _Machine:
    """The stack, the stacks that marks have set aside, and the memo of one pickle."""

    def __init__(self, builder: PickleBuilder) -> None:
        self.stack: list[Any] = []
        self._outer: list[list[Any]] = []
        self._memo: dict[int, Any] = {}
        self._builder = builder

    def _marked(self) -> list[Any]:
        items, self.stack = self.stack, self._outer.pop()
        return items

    def _last(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _top(self, *kinds: type) -> Any:
        if type(self.stack[-1]) not in kinds:
            raise damaged(f"its pickle takes something else for a {kinds[0].__name__}")
        return self.stack[-1]

    def run(self, name: str, argument: Any) -> None:
        """Carries out one instruction."""
        match name:
            case "PROTO" | "FRAME":
                pass
            case "MARK":
                self._outer.append(self.stack)
                self.stack = []
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                self._memo[len(self._memo) if argument is None else argument] = self.stack[-1]
            case "APPEND" | "APPENDS":
                items = self._last(1) if name == "APPEND" else self._marked()
                self._top(list).extend(items)
            case "SETITEM" | "SETITEMS":
                items = self._last(2) if name == "SETITEM" else self._marked()
                target = self._top(dict, OrderedDict, Counter)
                for key, value in zip(items[::2], items[1::2], strict=True):
                    target[self._builder.keys.checked(key)] = value
            case "ADDITEMS":
                items = self._marked()
                self._top(set).update(map(self._builder.keys.checked, items))
            case "BUILD":
                # The attributes of a state dict, which are the versions of PyTorch's layers.
                self.stack.pop()
                self._top(OrderedDict)
            case _:
                value = self._value(name, argument)
                self.stack.append(value)

    def _value(self, name: str, argument: Any) -> Any:
        if name in _LITERALS:
            return argument
        if name in _CONSTANTS:
            return _CONSTANTS[name]
        if name in _EMPTY:
            return _EMPTY[name]()
        match name:
            case "BINSTRING" | "SHORT_BINSTRING":
                # Python 2's strings, which `torch.load` takes for UTF-8.
                return argument.encode("latin-1").decode()
            case "BINGET" | "LONG_BINGET":
                return self._memo[argument]
            case "TUPLE":
                return tuple(self._marked())
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self._last(int(name[-1])))
            case "FROZENSET":
                return frozenset(map(self._builder.keys.checked, self._marked()))
            case "GLOBAL":
                return self._builder.find(*argument)
            case "STACK_GLOBAL":
                return self._builder.find(*self._last(2))
            case "REDUCE":
                return self._builder.call(*self._last(2))
            case "BINPERSID":
                return self._builder.storage(self.stack.pop())
        raise _unsupported(name)
