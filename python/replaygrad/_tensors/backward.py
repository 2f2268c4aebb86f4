"""Backward passes from several tensors, or to chosen ones."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from .. import _core
from .tensor import Tensor, TensorLike

Tensors: TypeAlias = Tensor | Iterable[Tensor]
Seeds: TypeAlias = TensorLike | Sequence[TensorLike | None] | None


def _listed(op: str, name: str, given: Tensors) -> list[Tensor]:
    is_several = isinstance(given, Iterable) and not hasattr(given, "__array__")
    tensors: list[Any] = list(given) if is_several else [given]
    if not tensors:
        raise ValueError(f"{op}: {name} is empty; pass at least one tensor")
    for place, tensor in enumerate(tensors):
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{op}: {name} must be tensors, not {type(tensor).__name__}")
        if not tensor.requires_grad:
            raise RuntimeError(
                f"{op}: tensor {place} of {name} does not require grad; call requires_grad_() on "
                "the inputs, and compute from them outside no_grad()"
            )
    return tensors


def _roots(op: str, outputs: list[Tensor], seeds: Seeds) -> list[tuple[Tensor, Any]]:
    given: list[Any] = list(seeds) if isinstance(seeds, list | tuple) else [seeds]
    if seeds is None:
        given *= len(outputs)
    if len(given) != len(outputs):
        raise ValueError(
            f"{op}: got {len(given)} gradients for {len(outputs)} tensors; pass one for each, or "
            "None for a tensor of one element"
        )
    return list(zip(outputs, given, strict=True))


def _batched_grad(
    roots: list[tuple[Tensor, Any]], targets: list[Tensor], retains: bool, creates_graph: bool
) -> list[Tensor | None]:
    sizes = {seed.shape[0] if getattr(seed, "ndim", 0) else None for _, seed in roots}
    if len(sizes) > 1 or None in sizes:
        raise ValueError(
            "grad: with is_grads_batched, each of grad_outputs needs a first dimension of one size"
        )

    def run(transform: _core.Transform) -> list[Tensor | None]:
        starts = [(root, transform.enter(seed)) for root, seed in roots]
        found = _core.grad(starts, targets, retains, creates_graph)
        return [None if each is None else transform.leave(each) for each in found]

    return _core.Transform.run(run, sizes.pop())


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """Returns the gradient of `outputs` with respect to each of `inputs`, in that input's shape.
    No `grad` attribute changes, but that of a tensor on the way which retains its gradient.

    An output of more than one element needs one of `grad_outputs`, of its own shape. With
    `create_graph` the results can be differentiated in turn. An input that the outputs do not
    depend on raises; it gives `None` with `allow_unused`, and zeros with `materialize_grads`.
    With `is_grads_batched`, `grad_outputs` and the results have one more dimension in front.
    """
    if not only_inputs:
        raise ValueError("grad: only_inputs=False is not supported; call backward")
    if materialize_grads and allow_unused is False:
        raise ValueError("grad: materialize_grads needs allow_unused; leave allow_unused out")
    roots = _roots("grad", _listed("grad", "outputs", outputs), grad_outputs)
    targets = _listed("grad", "inputs", inputs)
    retain = create_graph if retain_graph is None else retain_graph
    run = _batched_grad if is_grads_batched else _core.grad
    found = run(roots, targets, bool(retain), bool(create_graph))
    batch = tuple(roots[0][1].shape[:1]) if is_grads_batched else ()
    for place, target in enumerate(targets):
        if found[place] is None and materialize_grads:
            found[place] = _core.full(batch + target._shape, 0, target._dtype, target._device)
            found[place].requires_grad = bool(create_graph)  # type: ignore[union-attr]
        elif found[place] is None and not allow_unused:
            raise RuntimeError(
                f"grad: the outputs do not depend on input {place}; pass allow_unused=True to get "
                "None for it, or materialize_grads=True to get zeros"
            )
    return tuple(found)


def backward(
    tensors: Tensors,
    grad_tensors: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensors | None = None,
) -> None:
    """Adds the gradient of `tensors` to the `grad` of each leaf that they depend on, or only to
    that of `inputs`. A tensor of more than one element needs one of `grad_tensors`, of its shape.
    """
    roots = _roots("backward", _listed("backward", "tensors", tensors), grad_tensors)
    retain = bool(create_graph if retain_graph is None else retain_graph)
    targets = None if inputs is None else _listed("backward", "inputs", inputs)
    _core.backward(roots, targets, retain, bool(create_graph))
