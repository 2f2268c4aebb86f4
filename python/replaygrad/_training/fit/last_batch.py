"""Finds before training that a last batch of one row would fail."""

from collections.abc import Iterable
from typing import Any

from ..._compile.tracer import record
from ..._core import TraceError
from ..._tensors.generators import default_generator
from ...utils.data import DataLoader
from ...utils.data._batches import Batches
from ...utils.data._datasets import fetch, is_stream
from ..step import TrainStep
from .loaders import count_of
from .placement import on_device_of


def check_last_batch(step: TrainStep, loader: Iterable[Any]) -> None:
    """Raises now what a last batch of one row would raise an epoch later, as BatchNorm1d does."""
    if not _ends_with_one_row(loader):
        return
    error = _error_on_rows(step, loader, [0])
    # A fault that two rows have as well is another one, which the first step reports.
    if error is not None and _error_on_rows(step, loader, [0, 0]) is None:
        raise ValueError(
            f"fit: the last batch of each epoch would have one row, which fails: {error}. Choose "
            "another batch_size, or pass drop_last=True"
        )


def _ends_with_one_row(loader: Iterable[Any]) -> bool:
    if isinstance(loader, Batches):
        return (loader._end - 1) % loader._batch_size == 0
    if not isinstance(loader, DataLoader) or is_stream(loader.dataset):
        return False
    rows = count_of(loader.sampler)
    return bool(
        rows and loader.batch_size and not loader.drop_last and (rows - 1) % loader.batch_size == 0
    )


def _error_on_rows(step: TrainStep, loader: Any, rows: list[int]) -> Exception | None:
    """Traces the loss of some rows, which computes nothing, and returns the error if it fails."""
    # Fetching a sample can draw random numbers, and a resumed run must not draw more.
    state = default_generator.get_state()
    try:
        if isinstance(loader, Batches):
            batch = [array[rows] for array in loader._arrays]
        else:
            batch = loader.collate_fn(fetch(loader.dataset, rows))
        (batch,) = on_device_of(step.model, [batch])
        *inputs, target = map(step._library.tensor, batch)
        model, loss_fn = step.model, step.loss_fn
        record(lambda: loss_fn(model(*inputs), target), None, [], step._dialect)
    except (ValueError, TypeError, LookupError, TraceError) as error:
        return error
    finally:
        default_generator.set_state(state)
    return None
