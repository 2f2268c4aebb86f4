"""Where tensors live."""

from typing import TypeAlias


class device:
    """A place for tensors. The only one is `"cpu"`."""

    __slots__ = ("type",)

    type: str
    index = None

    def __init__(self, type: "DeviceLike") -> None:
        if str(type) not in ("cpu", "cpu:0"):
            raise ValueError(f"there is no device {type!r}; use 'cpu'")
        self.type = "cpu"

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

CPU = device("cpu")


def resolve_device(name: DeviceLike | None) -> device:
    """Returns the device that an argument names."""
    return CPU if name is None else device(name)
