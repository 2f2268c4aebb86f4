"""Where tensors live."""

from typing import TypeAlias

from .shapes import integer

# The engine's code for each type.
_CODES = {"cpu": 0, "gpu": 1}
# PyTorch's types, which scripts name and compare. No tensor can go there.
FOREIGN_TYPES = "cuda", "mps", "xpu", "xla", "hpu", "mtia", "meta"


def _no_device(name: object) -> ValueError:
    return ValueError(f"there is no device {name!r}; use 'cpu' or 'gpu'")


class device:
    """A place for tensors: `"cpu"` or `"gpu"`. PyTorch's others, such as `"cuda:0"`, can be made
    and compared, but putting a tensor there raises `ValueError`."""

    __slots__ = ("_code", "index", "type")

    type: str
    index: int | None
    _code: int | None

    def __init__(self, type: "DeviceLike | int", index: int | None = None) -> None:
        name = f"cuda:{type}" if isinstance(type, int) else str(type)
        if index is not None:
            name += f":{integer('device', 'the index', index, 0)}"
        kind, colon, number = name.partition(":")
        is_ours = kind in _CODES and (not colon or number == "0")
        if not is_ours and (kind not in FOREIGN_TYPES or (colon and not number.isdecimal())):
            raise _no_device(name)
        self.type = kind
        self.index = int(number) if colon and not is_ours else None
        self._code = type._code if isinstance(type, device) else _CODES.get(kind)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device) and other.type == self.type and other.index == self.index

    def __hash__(self) -> int:
        return hash(self.type)

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        index = "" if self.index is None else f", index={self.index}"
        return f"device(type={self.type!r}{index})"

    def __reduce__(self) -> tuple[object, ...]:
        return device, (str(self),)


DeviceLike: TypeAlias = device | str

CPU, GPU = device("cpu"), device("gpu")
# That of a tensor which an op made from arrays and numbers alone. It is in the CPU's memory, but as
# they do, it goes to the device of whatever it is combined with, and so does what is made on it.
UNPLACED = device("cpu")
UNPLACED._code = None

DEVICES = {place._code: place for place in (CPU, GPU, UNPLACED)}


def resolve_device(name: DeviceLike | None, default: device = CPU) -> device:
    """Returns the device that an argument names, which must be one that holds tensors."""
    if name is None:
        return default
    place = name if type(name) is device else device(name)
    if place.type not in _CODES:
        raise _no_device(str(place))
    return DEVICES[place._code]
