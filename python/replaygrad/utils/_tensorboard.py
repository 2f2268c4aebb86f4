"""TensorBoard's writer, for our tensors."""

import functools
import importlib
import os
from collections.abc import Callable
from typing import Any, NoReturn, Self

from .._base.publishing import publish
from .._base.pytree import flatten, unflatten
from .._tensors.tensor import is_tensor


def _with_arrays(method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    leaves: list[Any] = []
    structure = flatten((args, kwargs), leaves)
    args, kwargs = unflatten(structure, (x.numpy() if is_tensor(x) else x for x in leaves))
    return method(*args, **kwargs)


class SummaryWriter:
    """Writes TensorBoard's event files to `log_dir`, through the package tensorboardX. It has the
    methods of that package's writer, such as `add_scalar`, and they take tensors."""

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: int = 120,
        filename_suffix: str = "",
    ) -> None:
        try:
            package = importlib.import_module("tensorboardX")
        except ImportError as error:
            raise ImportError(
                "SummaryWriter needs the package tensorboardX: pip install tensorboardX"
            ) from error
        self._writer = package.SummaryWriter(
            None if log_dir is None else os.fspath(log_dir),
            comment=comment,
            purge_step=purge_step,
            max_queue=max_queue,
            flush_secs=flush_secs,
            filename_suffix=filename_suffix,
        )
        self.log_dir: str = self._writer.logdir

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        member = getattr(self._writer, name)
        return functools.partial(_with_arrays, member) if callable(member) else member

    def get_logdir(self) -> str:
        """Returns the directory of the event files."""
        return self.log_dir

    def add_graph(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Raises `NotImplementedError`, as TensorBoard draws only PyTorch's own modules."""
        raise NotImplementedError(
            "add_graph draws only PyTorch's modules; use summary(model, example), or onnx.export"
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._writer.close()


publish("replaygrad.utils.tensorboard", SummaryWriter)
