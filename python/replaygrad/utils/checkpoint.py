"""PyTorch's calls for computing activations again in the backward pass. Here they only run the
function, and save no memory: a compiled step chooses for itself what to compute again."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from .._base.shapes import integer

__all__ = ["checkpoint", "checkpoint_sequential"]

_T = TypeVar("_T")


def checkpoint(
    function: Callable[..., _T],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    **kwargs: Any,
) -> _T:
    """Returns `function(*args, **kwargs)`. It runs once, and its activations are kept."""
    if "context_fn" in kwargs:
        raise TypeError("checkpoint: nothing is computed again, so leave out context_fn")
    return function(*args, **kwargs)


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    *,
    preserve_rng_state: bool = True,
) -> Any:
    """Passes `input` through the layers of a `Sequential` or a list, in turn. Each runs once, and
    its activations are kept."""
    integer("checkpoint_sequential", "segments", segments, 1)
    for function in functions:
        input = function(input)
    return input
