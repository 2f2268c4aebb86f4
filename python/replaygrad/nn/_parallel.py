"""PyTorch's wrappers for several devices, which scripts import even when they use one."""

from collections.abc import Sequence
from typing import Any

from .._base.publishing import publish
from ._modules.module import Module


class DataParallel(Module):
    """Calls `module` on the whole batch, as PyTorch's does without CUDA. Its state dict has the
    prefix `module.`, and the other arguments change nothing."""

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[object] | None = None,
        output_device: object = None,
        dim: int = 0,
    ) -> None:
        super().__init__()
        self.add_module("module", module)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        """Returns `module(*inputs, **kwargs)`."""
        return self.module(*inputs, **kwargs)


class DistributedDataParallel(Module):
    """A name to import and to test for. Making one raises `NotImplementedError`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(
            "replaygrad has no DistributedDataParallel; to train on several processes, use "
            "replaygrad.distributed.DataParallelStep"
        )


publish("replaygrad.nn.parallel", DataParallel, DistributedDataParallel)
