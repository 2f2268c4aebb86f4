"""PyTorch's names for the ways in which elements lie in memory."""


class _Format:
    """A value for `memory_format=` or `layout=`. Each is a hint that changes nothing: every tensor
    is dense, and the order of its memory is hidden."""

    __module__ = "replaygrad"

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"replaygrad.{self._name}"

    def __reduce__(self) -> str:
        return self._name


channels_last = _Format("channels_last")
contiguous_format = _Format("contiguous_format")
preserve_format = _Format("preserve_format")
strided = _Format("strided")
