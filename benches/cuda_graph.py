"""Replays a whole training step of PyTorch's as one CUDA graph."""

from collections.abc import Callable
from typing import Any

import torch

# These make what a capture must find ready: Adam's state, workspaces, and cuDNN's choices.
WARM_UP_STEPS = 3


class GraphedUpdate:
    """Takes a batch of CPU tensors, runs `update` on a copy on the GPU, and returns the loss.

    Each call trains exactly once, so the losses can be compared with those of eager steps: the
    warm-up uses real batches, and a capture, which computes nothing, is followed by a replay.
    """

    def __init__(self, update: Callable[..., Any]) -> None:
        self._update = update
        self._side_stream = torch.cuda.Stream()
        self._graph = torch.cuda.CUDAGraph()
        self._calls = 0
        # The graph reads and writes these at fixed addresses.
        self._batch: list[Any] = []
        self._loss: Any = None

    def __call__(self, *batch: Any) -> Any:
        if not self._batch:
            self._batch = [torch.empty_like(part, device="cuda") for part in batch]
        for static, part in zip(self._batch, batch, strict=True):
            static.copy_(part, non_blocking=True)
        self._calls += 1
        if self._calls <= WARM_UP_STEPS:
            return self._warm_up()
        if self._loss is None:
            self._capture()
        self._graph.replay()
        return self._loss

    def _warm_up(self) -> Any:
        self._side_stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._side_stream):
            loss = self._update(*self._batch).detach()
        torch.cuda.current_stream().wait_stream(self._side_stream)
        return loss

    def _capture(self) -> None:
        try:
            with torch.cuda.graph(self._graph, stream=self._side_stream):
                self._loss = self._update(*self._batch).detach()
        except RuntimeError as error:
            # Ending a broken capture raises too, which hides the cause.
            cause = str(error.__context__ or error).partition("\n")[0]
            raise RuntimeError(f"the step cannot be captured: {cause}") from error
