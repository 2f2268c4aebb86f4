"""Takes a code object apart into instructions, and builds another in which each has become several.

It knows the formats that Python has used since 3.11, and nothing of what the instructions mean.
"""

import dis
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType
from typing import Any, NamedTuple, TypeAlias

# An instruction's name and argument.
Op: TypeAlias = tuple[str, int]
Position: TypeAlias = tuple[int | None, int | None, int | None, int | None]

_EXTENDED_ARG, _CACHE = dis.opmap["EXTENDED_ARG"], dis.opmap["CACHE"]
_JUMPS = frozenset(dis.opname[code] for code in dis.hasjrel)
_COUNTS: Any = vars(dis)["_inline_cache_entries"]
_CACHES: dict[str, int] = dict(
    zip(dis.opname, _COUNTS, strict=False) if isinstance(_COUNTS, list) else _COUNTS
)


class Instruction(NamedTuple):
    """One instruction of the original code."""

    name: str
    argument: int
    position: Position
    # For a jump, the place among the instructions where it lands.
    target: int | None


class Handler(NamedTuple):
    """An entry of the exception table, by places among the instructions."""

    start: int
    end: int
    target: int
    # Twice the depth of the stack, and 1 if the handler also gets the place of the failure.
    depth_and_flag: int


def decode(code: CodeType) -> tuple[list[Instruction], list[Handler]]:
    """Returns the instructions, without their prefixes and caches, and the exception table."""
    raw, positions = code.co_code, list(code.co_positions())
    found: list[tuple[str, int, Position, int]] = []
    places, argument, start = {}, 0, 0
    for unit, (opcode, byte) in enumerate(zip(raw[::2], raw[1::2], strict=True)):
        if opcode == _CACHE:
            start = unit + 1
            continue
        argument = argument << 8 | byte
        if opcode != _EXTENDED_ARG:
            places[start], name = len(found), dis.opname[opcode]
            found.append((name, argument, positions[unit], unit + 1 + _CACHES.get(name, 0)))
            argument, start = 0, unit + 1
    places[len(raw) // 2] = len(found)

    def target(name: str, argument: int, end: int) -> int | None:
        return places[end + _direction(name) * argument] if name in _JUMPS else None

    instructions = [Instruction(*each[:3], target(*each[:2], each[3])) for each in found]
    numbers = _read_numbers(code.co_exceptiontable)
    entries = zip(numbers, numbers, numbers, numbers, strict=True)
    return instructions, [Handler(places[a], places[a + n], places[b], d) for a, n, b, d in entries]


def _direction(jump: str) -> int:
    return -1 if "BACKWARD" in jump else 1


def _read_numbers(table: bytes) -> Iterator[int]:
    number = 0
    for byte in table:
        number = number << 6 | byte & 63
        if not byte & 64:
            yield number
            number = 0


def _size(name: str, argument: int) -> int:
    return 1 + max(argument.bit_length() - 1, 0) // 8 + _CACHES.get(name, 0)


def encode(
    code: CodeType,
    instructions: Sequence[Instruction],
    handlers: Iterable[Handler],
    groups: list[list[Op]],
    **changes: Any,
) -> CodeType:
    """Returns `code` with a group in the place of each instruction. That of a jump ends with it."""
    sizes = [sum([_size(*op) for op in group]) for group in groups]
    jumps = [(p, each.target) for p, each in enumerate(instructions) if each.target is not None]
    for place, _ in jumps:
        sizes[place] -= _size(*groups[place][-1]) - _size(instructions[place].name, 0)
    # A jump that grows a prefix moves the others, which may then grow too.
    is_settled = False
    while not is_settled:
        starts, is_settled = [0], True
        for size in sizes:
            starts.append(starts[-1] + size)
        for place, target in jumps:
            groups[place][-1] = instructions[place].name, abs(starts[target] - starts[place + 1])
            size = sum([_size(*op) for op in groups[place]])
            is_settled &= size == sizes[place]
            sizes[place] = size
    raw = bytearray()
    for name, argument in (op for group in groups for op in group):
        for shift in range((argument.bit_length() - 1) // 8, 0, -1):
            raw += bytes((_EXTENDED_ARG, argument >> 8 * shift & 255))
        raw += bytes((dis.opmap[name], argument & 255, *(_CACHE, 0) * _CACHES.get(name, 0)))
    return code.replace(
        co_code=bytes(raw),
        co_linetable=_line_table(code.co_firstlineno, instructions, sizes),
        co_exceptiontable=_exception_table(handlers, starts),
        **changes,
    )


def _exception_table(handlers: Iterable[Handler], starts: list[int]) -> bytes:
    table = bytearray()
    for start, end, target, depth_and_flag in handlers:
        first = len(table)
        for number in starts[start], starts[end] - starts[start], starts[target], depth_and_flag:
            shifts = range((number.bit_length() - 1) // 6, 0, -1)
            table += bytes((*(number >> 6 * shift & 63 | 64 for shift in shifts), number & 63))
        table[first] |= 128
    return bytes(table)


def _line_table(line: int, instructions: Sequence[Instruction], sizes: list[int]) -> bytes:
    """Every entry has the long form, or no position. One covers at most eight code units."""
    long_form, no_position, table = 14, 15, bytearray()
    for (_, _, (first, last, *columns), _), size in zip(instructions, sizes, strict=True):
        for done in range(0, size, 8):
            kind = no_position if first is None else long_form
            table.append(128 | kind << 3 | min(size - done, 8) - 1)
            if first is None:
                continue
            step, line = first - line, first
            signed = -step << 1 | 1 if step < 0 else step << 1
            ends = (0 if column is None else column + 1 for column in columns)
            for number in signed, (last or first) - first, *ends:
                while number >= 64:
                    table.append(64 | number & 63)
                    number >>= 6
                table.append(number)
    return bytes(table)
