"""The GPU: whether there is one, what it is, and what has been asked of it."""

import atexit
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from . import _core

__all__ = ["counters", "info", "is_available", "synchronize"]


class _Record(Mapping[str, Any]):
    """The fields that a subclass annotates, as attributes and as a mapping."""

    def __init__(self, values: Sequence[object]) -> None:
        vars(self).update(zip(type(self).__annotations__, values, strict=True))

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in self.items())})"


class Limits(_Record):
    """The `buffer_bytes` of one tensor, the `binding_bytes` of it that a shader sees at once, the
    `storage_buffers` and `workgroups_per_dimension` of one dispatch, the `workgroup_bytes` that a
    workgroup shares, and the `subgroup_size`, which is 1 without subgroups."""

    buffer_bytes: int
    binding_bytes: int
    storage_buffers: int
    workgroups_per_dimension: int
    workgroup_bytes: int
    subgroup_size: int


class Info(_Record):
    """An adapter's `name`, `kind` ("discrete", "integrated", "virtual", "other" or "software"),
    `api` ("vulkan", "metal" or "dx12"), `driver`, `limits`, and whether it `has_timestamps` for a
    profile. Each is also a key."""

    name: str
    kind: str
    api: str
    driver: str
    limits: Limits
    has_timestamps: bool


class Counters(_Record):
    """The `dispatches`, `submissions`, `uploads` and `downloads` so far, the `uploaded_bytes` and
    `downloaded_bytes`, and the `pipelines`, `bind_groups` and `buffers` that were made. Each is
    also a key, and `later - earlier` gives the counts in between."""

    dispatches: int
    submissions: int
    uploads: int
    downloads: int
    uploaded_bytes: int
    downloaded_bytes: int
    pipelines: int
    bind_groups: int
    buffers: int

    def __sub__(self, earlier: "Counters") -> "Counters":
        return Counters([count - earlier[name] for name, count in self.items()])


def is_available() -> bool:
    """Returns whether there is a GPU to use, and starts it if so. A software adapter counts only
    with `REPLAYGRAD_GPU_SOFTWARE=1`. If there is none, `info()` raises the reason."""
    try:
        _core.gpu_info()
    except _core.DeviceError:
        return False
    return True


def info() -> Info:
    """Returns the adapter in use, or raises `DeviceError` with why there is none."""
    words, limits, has_timestamps = _core.gpu_info()
    return Info([*words, Limits(limits), has_timestamps])


def counters() -> Counters:
    """Returns what this process has asked of the GPU so far. It does not start the GPU."""
    return Counters(_core.gpu_counters())


def synchronize() -> None:
    """Submits the ops that are queued, and waits until the GPU has done them, as a timing needs."""
    _core.gpu_synchronize()


@atexit.register
def _finish() -> None:
    # A driver that is unloaded in the middle of its work can crash the process.
    with contextlib.suppress(_core.DeviceError):
        synchronize()
