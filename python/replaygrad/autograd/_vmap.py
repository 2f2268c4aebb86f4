"""`vmap`: a function of one example, applied to a batch of them at once."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .. import _core
from .._base import tracing
from .._base.publishing import publish
from .._base.pytree import Structure, flatten, unflatten
from .._base.shapes import integer
from .._tensors import ops
from .._tensors.convert import operand
from .._tensors.generators import stream
from .._tensors.tensor import Tensor
from ._mode import set_grad_enabled

# For each kind of randomness, whether the examples draw different numbers.
DRAWS_DIFFER = {"error": None, "same": False, "different": True}


def held(op: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a function that a transform may keep. If it predates a trace that calls it, the trace
    is told so, since it does not look into the transform."""
    if not callable(function):
        raise TypeError(f"{op} takes a function, not {type(function).__name__}")
    if _core.is_tracing():
        return function

    def call(*args: Any, **kwargs: Any) -> Any:
        own = tracing.current().callee(function) if _core.is_tracing() else function
        return own(*args, **kwargs)

    return call


def named_as(function: Callable[..., Any], transformed: Callable[..., Any]) -> Callable[..., Any]:
    """Gives a transformed function the name and the docstring of its own."""
    functools.update_wrapper(transformed, function, updated=())
    # A trace would take it for a decorator, which hands its arguments on and reads nothing of them.
    del transformed.__wrapped__  # type: ignore[attr-defined]
    return transformed


def is_data(leaf: object) -> bool:
    """Whether a leaf of a tree is a tensor, or an array that stands for one."""
    return isinstance(leaf, _core.TensorBase | np.ndarray)


def _count(structure: Structure) -> int:
    return 1 if structure is None else sum(map(_count, structure[2]))


def _each_dim(name: str, dims: Any, structure: Structure) -> Iterator[int | None]:
    """Yields the dimension of each leaf. One of `dims` may stand for a whole branch."""
    if not isinstance(dims, tuple | list | dict):
        dim = None if dims is None else integer("vmap", f"each of {name}", dims)
        yield from [dim] * _count(structure)
        return
    _, keys, children = structure or (None, None, ())
    is_dict = isinstance(dims, dict)
    fits = set(dims) == set(keys or ()) if is_dict else keys is None
    if structure is None or not fits or len(dims) != len(children):
        there = "one value" if structure is None else f"the keys {keys}" if keys else len(children)
        raise ValueError(
            f"vmap: {name} has {dims!r} where the {'argument' if name == 'in_dims' else 'result'}s "
            f"have {there}; give one dimension or None for each, nested as they are"
        )
    for part, child in zip([dims[key] for key in keys] if keys else dims, children, strict=True):
        yield from _each_dim(name, part, child)


def _axis(name: str, dim: int, rank: int) -> int:
    if not -rank <= dim < rank:
        raise ValueError(
            f"vmap: {name} names dimension {dim} of a tensor that has {rank}; name one of those, "
            "or None for a tensor that all examples share"
        )
    return dim % rank


def _batch(leaf: Any, dim: int) -> Tensor:
    if not is_data(leaf):
        raise ValueError(
            f"vmap: in_dims maps an argument that is {type(leaf).__name__}, and no tensor; give "
            "None for it, or pass it by keyword"
        )
    tensor = operand(leaf)
    axis = _axis("in_dims", dim, tensor.ndim)
    return tensor.movedim(axis, 0) if axis else tensor


def _size(batches: dict[int, Tensor]) -> int:
    sizes = [batch._shape[0] for batch in batches.values()]
    if not sizes:
        raise ValueError("vmap needs a tensor to map over; pass one, with a dimension in in_dims")
    if len(set(sizes)) > 1:
        raise ValueError(
            f"vmap: the mapped dimensions have sizes {sizes}, which must be equal; give None in "
            "in_dims for a tensor that all examples share"
        )
    return sizes[0]


def _gathered(transform: _core.Transform, result: Any, dim: int | None) -> Any:
    """Returns the batch of a result, with its examples first."""
    is_tensor = isinstance(result, _core.TensorBase)
    if dim is None and is_tensor and transform.maps(result):
        raise ValueError("vmap: out_dims is None for a result that differs between the examples")
    if dim is not None and not is_tensor:
        raise ValueError(
            f"vmap: the function must return tensors, not {type(result).__name__}; leave that "
            "out, or give None for it in out_dims"
        )
    if dim is None:
        # What `grad` has marked as mapped, although the examples share it.
        return transform.leave(result)[0] if is_tensor and result._is_mapped else result
    return transform.leave(result)


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """Returns a function that applies `func` to each example of a batch, with ops on the whole.

    `in_dims` names the dimension of each argument that counts the examples, which `func` does not
    see, and is `None` for an argument that they share. `out_dims` names where that dimension goes
    in each result. Both nest as the arguments and the results do. Keyword arguments are shared.
    Random draws raise, unless `randomness` is `"same"` or `"different"`. With `chunk_size`, so many
    examples run at a time, which takes less memory.
    """
    function = held("vmap", func)
    if randomness not in DRAWS_DIFFER:
        raise ValueError(f"vmap: randomness is one of {list(DRAWS_DIFFER)}, not {randomness!r}")
    chunk = None if chunk_size is None else integer("vmap", "chunk_size", chunk_size, 1)

    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves: list[Any] = []
        structure = flatten(args, leaves)
        dims = enumerate(_each_dim("in_dims", in_dims, structure))
        batches = {place: _batch(leaves[place], dim) for place, dim in dims if dim is not None}
        size = _size(batches)

        def run(parts: dict[int, Tensor], transform: _core.Transform) -> tuple[Any, ...]:
            examples = {place: transform.enter(part) for place, part in parts.items()}
            given = (examples.get(place, leaf) for place, leaf in enumerate(leaves))
            results: list[Any] = []
            shape = flatten(function(*unflatten(structure, given), **kwargs), results)
            is_wrapped = shape is None and isinstance(out_dims, tuple) and len(out_dims) == 1
            places = list(_each_dim("out_dims", out_dims[0] if is_wrapped else out_dims, shape))
            for place, part in parts.items():
                if examples[place]._version:
                    _refuse_overlap(leaves, place)
                    is_tracked = _core.is_grad_enabled() and not _is_of_leaf(leaves[place])
                    with set_grad_enabled(is_tracked):
                        part.copy_(transform.leave(examples[place]))
            gathered = [_gathered(transform, *pair) for pair in zip(results, places, strict=True)]
            return shape, places, gathered

        runs = []
        for parts in _chunks(batches, size, chunk or size, randomness == "same"):
            body = functools.partial(run, parts)
            runs.append(_core.Transform.run(body, _size(parts), DRAWS_DIFFER[randomness]))
        shape, places, _ = runs[0]
        columns = zip(*(gathered for _, _, gathered in runs), strict=True)
        return unflatten(shape, map(_joined, columns, places))

    return named_as(func, mapped)


def _refuse_overlap(arguments: list[Any], place: int) -> None:
    storages = [getattr(each, "_storage_id", id(each)) for each in arguments]
    if storages.count(storages[place]) > 1:
        raise ValueError(
            "vmap: the function writes into an argument that shares its memory with another, which "
            "would not see that; pass a clone() of one"
        )


def _is_of_leaf(argument: Any) -> bool:
    return isinstance(argument, _core.TensorBase) and argument.is_leaf and argument.requires_grad


def _chunks(
    batches: dict[int, Tensor], size: int, chunk: int, draws_again: bool
) -> Iterator[dict[int, Tensor]]:
    if chunk >= size:
        yield batches
        return
    state = stream(None).state().clone() if draws_again else None
    for start in range(0, size, chunk):
        if state is not None:
            stream(None).state().copy_(state)
        yield {place: batch[start : start + chunk] for place, batch in batches.items()}


def _joined(parts: tuple[Any, ...], dim: int | None) -> Any:
    if dim is None:
        return parts[0]
    whole = parts[0] if len(parts) == 1 else ops.cat(parts)
    axis = _axis("out_dims", dim, whole.ndim)
    return whole.movedim(0, axis)._as_result() if axis else whole


publish("replaygrad.func", vmap)
