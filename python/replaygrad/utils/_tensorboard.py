"""TensorBoard's writer, for our tensors."""

import functools
import importlib
import os
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn, Self

from .._base.publishing import publish
from .._base.pytree import flatten, unflatten
from .._tensors.tensor import is_tensor


def _with_arrays(method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    leaves: list[Any] = []
    structure = flatten((args, kwargs), leaves)
    args, kwargs = unflatten(structure, (x.numpy() if is_tensor(x) else x for x in leaves))
    return method(*args, **kwargs)


class _WithoutPyTorch:
    """An import hook by which one thread finds no PyTorch, unless it is loaded already."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "torch" and self._thread == threading.get_ident():
            raise ModuleNotFoundError("No module named 'torch'", name=name)


def _tensorboardx() -> ModuleType:
    """Imports the package. Where it finds PyTorch, it loads that for one type hint, which takes
    longer than many a whole run."""
    hook = _WithoutPyTorch()
    # The list is replaced and not changed, as another thread may be walking it.
    sys.meta_path = [hook, *sys.meta_path]
    try:
        return importlib.import_module("tensorboardX")
    except ImportError as error:
        raise ImportError(
            "SummaryWriter needs the package tensorboardX: pip install tensorboardX"
        ) from error
    finally:
        sys.meta_path = [finder for finder in sys.meta_path if finder is not hook]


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
        self._writer = _tensorboardx().SummaryWriter(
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
