"""Lists the ways of running a workload that the benchmark compares, one for each column."""

from collections.abc import Callable
from dataclasses import dataclass

from layers import Array, Conv2d
from workloads import Workload

# Takes a NumPy batch and returns its loss, or takes all batches and returns a loss for each.
Train = Callable[[Array, Array], float | list[float]]


@dataclass(frozen=True)
class Contender:
    """A framework in one mode.

    The module `runner_<framework>` defines `prepare(entry, threads) -> Train` and
    `describe() -> str`, and is imported only in the process that runs it.
    """

    title: str
    framework: str
    compiled: bool = False
    once_a_step: bool = True

    @property
    def is_peer(self) -> bool:
        return self.framework != "replaygrad"


@dataclass(frozen=True)
class Entry:
    """What one process times: a contender on a workload, in one memory layout."""

    contender: Contender
    workload: Workload
    channels_last: bool = False
    forward_mode: bool = False

    @property
    def title(self) -> str:
        return self.contender.title + (", channels last" if self.channels_last else "")


OURS = Contender("replaygrad", "replaygrad", compiled=True)

CONTENDERS = {
    "replaygrad": OURS,
    "replaygrad-eager": Contender("replaygrad eager", "replaygrad"),
    "torch": Contender("PyTorch eager", "torch"),
    "torch-compile": Contender("torch.compile", "torch", compiled=True),
    "jax": Contender("JAX jit", "jax", compiled=True),
    "jax-scan": Contender("JAX lax.scan", "jax", compiled=True, once_a_step=False),
}


def entries(contender: Contender, workload: Workload) -> list[Entry]:
    """Gives a peer an entry for each layout that could be its best. replaygrad picks its own."""
    if not contender.is_peer or not workload.has(Conv2d):
        return [Entry(contender, workload)]
    if not contender.once_a_step:
        # In JAX 0.10, `cnn` takes over ten times as long a step inside `lax.scan` as outside it.
        return []
    return [Entry(contender, workload, channels_last) for channels_last in (False, True)]
