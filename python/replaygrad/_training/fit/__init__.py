"""`fit`, the training loop."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from ..._base.foreign.pytorch import refuse_pytorch
from ..._base.publishing import publish
from ..._base.shapes import integer
from ..step import TrainStep
from . import loaders
from .epoch import Evaluator, Metric, in_mode, train_epoch
from .history import History
from .last_batch import check_last_batch
from .progress import Progress
from .run import Run, Stopping

# For validation arrays, when the training batches come ready-made.
_VALIDATION_ROWS = 256


def fit(
    step: TrainStep,
    data: Iterable[Any] | Any,
    *,
    epochs: int,
    batch_size: int | None = None,
    validation: Iterable[Any] | Any = None,
    shuffle: bool | None = None,
    drop_last: bool = False,
    metrics: Mapping[str, Metric] | None = None,
    scheduler: Any = None,
    scheduler_interval: Literal["epoch", "step"] = "epoch",
    patience: int | None = None,
    min_delta: float = 0.0,
    monitor: str | None = None,
    mode: Literal["min", "max"] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    resume: bool = False,
    progress: bool | None = None,
) -> History:
    """Trains with a `TrainStep` for `epochs` passes over `data`, and returns the history.

    `data` and `validation` are each a tuple of arrays of shape (N, ...), inputs and then target; a
    `Dataset`; or an iterable of batches, such as a `DataLoader`, ours or PyTorch's. The first two
    are cut to `batch_size`, and `data` is shuffled from `manual_seed`'s generator unless
    `shuffle=False`. The arrays may be memory-mapped, or be pandas' or PyTorch's.
    If the model is on the GPU, each batch is taken there, with float64 as float32.

    `metrics` names functions of (output, target) that give a batch's mean. After each epoch they
    are measured in eval mode on `validation`, as "val_" and their name, or else on `data`. These
    and the losses are means over all rows.

    `monitor` is what to watch, by default "val_loss" or else "loss"; a metric needs its
    `mode` too. With `patience`, training stops after that many epochs that did not beat the best by
    `min_delta`, and the model ends with its best weights. `scheduler` steps after each epoch or
    each step; `ReduceLROnPlateau` gets the monitored metric.

    `checkpoint` is a file that is written after each epoch. With `resume`, training goes on from it
    if it exists, up to `epochs` in all, with the same bits as if it had never stopped. It also has
    the state of a loss that is a module, and any other tensors that the optimizer trains.

    A progress bar shows on a terminal, unless `progress` decides. Ctrl-C raises between two steps.
    Each layer ends in the mode, training or eval, that it came in.
    """
    if not isinstance(step, TrainStep):
        refuse_pytorch("fit", step)
        raise TypeError(
            f"fit takes a TrainStep, not {type(step).__name__}; pass "
            "rg.TrainStep(model, loss_fn, optimizer), or loop over rg.batches for any other step"
        )
    library = step._library
    library.refuse_others("fit", scheduler)
    epochs = integer("fit", "epochs", epochs, 0)
    training = loaders.batches_of("data", data, batch_size, shuffle, drop_last, library.seed())
    if batch_size is not None and not any(map(loaders.is_unbatched, (data, validation))):
        raise ValueError(
            f"fit: this {type(data).__name__} counts as batches already; leave out batch_size, or "
            "wrap single samples in a DataLoader"
        )
    loaders.check_passes("data", training, epochs * (2 if metrics and validation is None else 1))
    held_out = None
    if validation is not None:
        held_out = loaders.batches_of("validation", validation, batch_size or _VALIDATION_ROWS)
        loaders.check_passes("validation", held_out, epochs)

    evaluator = Evaluator(step, {} if metrics is None else metrics)
    names = ["loss", *evaluator.metrics]
    if held_out is not None:
        names = ["loss", *(f"val_{name}" for name in names)]
    default = "loss" if held_out is None else "val_loss"
    monitor = default if monitor is None else monitor
    if mode is None and monitor in ("loss", "val_loss"):
        mode = "min"
    stopping = Stopping(monitor, mode, patience, min_delta).checked(names)
    is_plateau = _check_scheduler(step, scheduler, scheduler_interval, stopping)
    each_step = scheduler if scheduler_interval == "step" else None
    generators = loaders.generators_of(training, held_out) + library.generators(training, held_out)
    run = Run(step, scheduler, generators, names, stopping)
    run.attach(checkpoint, resume)

    display = Progress(progress, epochs)
    with in_mode(step, training=True):
        check_last_batch(step, training)
        while run.history.epochs < epochs and not run.history.stopped_early:
            epoch = run.history.epochs + 1
            logs = {"lr": float(step.optimizer.param_groups[0].get("lr", "nan"))}
            with display.epoch(epoch, training) as shown:
                logs["loss"] = train_epoch(step, shown, each_step, epoch)
            if held_out is not None:
                logs |= {f"val_{name}": x for name, x in evaluator.measure(held_out).items()}
            elif metrics:
                logs = evaluator.measure(training) | logs
            if scheduler is not None and each_step is None:
                scheduler.step(*([logs[stopping.monitor]] if is_plateau else []))
            run.end_epoch(logs)
            display.report(epoch, {name: logs[name] for name in names})
    run.restore_best()
    return run.history


def _check_scheduler(step: TrainStep, scheduler: Any, interval: str, stopping: Stopping) -> bool:
    """Returns whether the scheduler wants the monitored metric."""
    if interval not in ("epoch", "step"):
        raise ValueError(f"fit: scheduler_interval must be 'epoch' or 'step', not {interval!r}")
    if scheduler is None:
        return False
    if not all(hasattr(scheduler, name) for name in ("step", "state_dict", "load_state_dict")):
        raise TypeError(
            f"fit: scheduler must be one of optim.lr_scheduler, not {type(scheduler).__name__}"
        )
    if getattr(scheduler, "optimizer", step.optimizer) is not step.optimizer:
        raise ValueError("fit: the scheduler has another optimizer; make it with step.optimizer")
    is_plateau = isinstance(scheduler, step._library.optim.lr_scheduler.ReduceLROnPlateau)
    if is_plateau and interval == "step":
        raise ValueError("fit: ReduceLROnPlateau steps once an epoch; leave out scheduler_interval")
    if is_plateau and scheduler.mode != stopping.mode:
        raise ValueError(
            f"fit: ReduceLROnPlateau gets {stopping.monitor}, so it needs mode={stopping.mode!r}; "
            "change that, or monitor another figure"
        )
    return is_plateau


publish("replaygrad", fit)
