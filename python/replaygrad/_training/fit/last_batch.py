"""Finds before training that a last batch of one row would fail."""

from collections.abc import Iterable
from typing import Any

from ..._compile.recording import record
from ..._core import TraceError
from ..._tensors.convert import operand
from ..._tensors.generators import default_generator
from ...utils.data import DataLoader
from ...utils.data._batches import Batches
from ...utils.data._datasets import fetch, is_stream
from ..step import TrainStep
from .feeds import count_of
from .placement import placed_for


def check_last_batch(step: TrainStep, feed: Iterable[Any]) -> None:
    """Raises now what a last batch of one row would raise an epoch later, as BatchNorm1d does."""
    if not _ends_with_one_row(feed):
        return
    error = _objection(step, feed, [0])
    # A fault that two rows have as well is another one, which the first step reports.
    if error is not None and _objection(step, feed, [0, 0]) is None:
        raise ValueError(
            f"fit: the last batch of each epoch would have one row, which fails: {error}. Choose "
            "another batch_size, or pass drop_last=True"
        )


def _ends_with_one_row(feed: Iterable[Any]) -> bool:
    if isinstance(feed, Batches):
        return (feed._end - 1) % feed._batch_size == 0
    if not isinstance(feed, DataLoader) or is_stream(feed.dataset):
        return False
    rows = count_of(feed.sampler)
    return bool(
        rows and feed.batch_size and not feed.drop_last and (rows - 1) % feed.batch_size == 0
    )


def _objection(step: TrainStep, feed: Any, rows: list[int]) -> Exception | None:
    """Traces the loss of some rows, which computes nothing, and returns the error if it fails."""
    # Fetching a sample can draw random numbers, and a resumed run must not draw more.
    state = default_generator.get_state()
    try:
        if isinstance(feed, Batches):
            batch = [array[rows] for array in feed._arrays]
        else:
            batch = feed.collate_fn(fetch(feed.dataset, rows))
        (batch,) = placed_for(step.model, [batch])
        *inputs, target = map(operand, batch)
        model, loss_fn = step.model, step.loss_fn
        record(lambda: loss_fn(model(*inputs), target), None, [])
    except (ValueError, TypeError, LookupError, TraceError) as error:
        return error
    finally:
        default_generator.set_state(state)
    return None
