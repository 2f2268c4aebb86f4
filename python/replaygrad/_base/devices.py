"""Where tensors live."""

from typing import TypeAlias

# The engine's code for each name.
_CODES = {"cpu": 0, "cpu:0": 0, "gpu": 1, "gpu:0": 1}


class device:
    """A place for tensors: `"cpu"` or `"gpu"`."""

    __slots__ = ("_code", "type")

    type: str
    index = None
    _code: int | None

    def __init__(self, type: "DeviceLike") -> None:
        if str(type) not in _CODES:
            raise ValueError(f"there is no device {type!r}; use 'cpu' or 'gpu'")
        self.type = str(type)[:3]
        self._code = type._code if isinstance(type, device) else _CODES[self.type]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device) and other.type == self.type

    def __hash__(self) -> int:
        return hash(self.type)

    def __str__(self) -> str:
        return self.type

    def __repr__(self) -> str:
        return f"device(type={self.type!r})"

    def __reduce__(self) -> tuple[object, ...]:
        return device, (self.type,)


DeviceLike: TypeAlias = device | str

CPU, GPU = device("cpu"), device("gpu")
# That of a tensor which an op made from arrays and numbers alone. It is in the CPU's memory, but as
# they do, it goes to the device of whatever it is combined with, and so does what is made on it.
UNPLACED = device("cpu")
UNPLACED._code = None

DEVICES = {place._code: place for place in (CPU, GPU, UNPLACED)}


def resolve_device(name: DeviceLike | None, default: device = CPU) -> device:
    """Returns the device that an argument names."""
    return default if name is None else DEVICES[device(name)._code]
