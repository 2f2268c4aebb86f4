"""The derivative of one call of a function, as a linear map in both directions.

The tape gives the map from the results back to the arguments. That map is made of ops, and is
linear in its seeds, so its own gradient is the map forwards. A plan drops the pass in between,
whose numbers nothing reads, and is left with the ops of forward mode.
"""

from collections.abc import Callable, Sequence
from typing import Any

from .. import _core
from .._base.forward_mode import forward_mode
from .._base.pytree import Structure, flatten, unflatten
from .._tensors import ops
from .._tensors.convert import operand
from .._tensors.tensor import Tensor
from ._mode import enable_grad, set_grad_enabled
from ._vmap import is_data, vmap

# A matrix of blocks, by result and then by argument.
Blocks = list[list[Tensor]]


def _name_of(value: object) -> str:
    return f"{type(value).__module__}.{type(value).__name__}".removeprefix("builtins.")


def floats_of(op: str, name: str, tree: Any) -> tuple[list[Tensor], Structure]:
    """Returns the leaves of a tree of float tensors, and its structure."""
    leaves: list[Any] = []
    structure = flatten(tree, leaves)
    if not leaves:
        raise ValueError(f"{op}: the {name} hold no tensor")
    for leaf in leaves:
        if not is_data(leaf) or not operand(leaf).is_floating_point():
            kind = f"a tensor of {leaf.dtype}" if is_data(leaf) else _name_of(leaf)
            fix = {"results": "return it with has_aux=True", "arguments": "close over it"}
            raise TypeError(
                f"{op}: the {name} must be float tensors, and one is {kind}; convert that, or "
                f"{fix.get(name, 'leave it out')}"
            )
    return [operand(leaf) for leaf in leaves], structure


def _in_order(tree: Any, structure: Structure) -> list[Any] | None:
    """Returns the leaves of a tree in the order of a structure, if it has that one."""
    if structure is None:
        return None if isinstance(tree, tuple | list | dict) else [tree]
    _, keys, children = structure
    is_alike = isinstance(tree, tuple | list if keys is None else dict)
    if not is_alike or len(tree) != len(children) or not all(key in tree for key in keys or ()):
        return None
    leaves = []
    for part, child in zip([tree[key] for key in keys] if keys else tree, children, strict=True):
        if (more := _in_order(part, child)) is None:
            return None
        leaves += more
    return leaves


def _basis(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Returns, for each tensor, its part of every unit vector over all their elements."""
    sizes = [tensor.numel() for tensor in tensors]
    columns = ops.eye(sum(sizes), dtype=tensors[0].dtype, device=tensors[0].device).split(sizes, 1)
    pairs = zip(columns, tensors, strict=True)
    return [part.reshape(sum(sizes), *like._shape).to(like) for part, like in pairs]


class Derivative:
    """Calls `function(*arguments)`, and keeps what its derivative needs.

    What it gives can be differentiated in turn if it `is_tracking`, and if the call has used a
    tensor that requires grad. With `is_strict`, a derivative that is zero for lack of a path
    raises.
    """

    def __init__(
        self,
        op: str,
        function: Callable[..., Any],
        arguments: tuple[Any, ...],
        has_aux: bool = False,
        is_tracking: bool | None = None,
        is_strict: bool = False,
    ) -> None:
        self._op, self._is_strict = op, is_strict
        self._is_tracking = _core.is_grad_enabled() if is_tracking is None else is_tracking
        given, self.argument_structure = floats_of(op, "arguments", arguments)

        def run(transform: _core.Transform) -> Any:
            self._transform = transform
            sources = given if self._is_tracking else [tensor.detach() for tensor in given]
            self.arguments = [transform.track(tensor) for tensor in sources]
            # The function gets copies, since a write would move a tensor's place on the tape.
            with enable_grad():
                return function(*unflatten(self.argument_structure, map(ops.clone, self.arguments)))

        cuts = forward_mode.cuts
        result = _core.Transform.run(run)
        self._is_cut = forward_mode.cuts != cuts
        if has_aux and not (isinstance(result, tuple) and len(result) == 2):
            raise ValueError(f"{op}: with has_aux=True, the function must return (result, aux)")
        self._result: Any = result[0] if has_aux else result
        self._aux: Any = result[1] if has_aux else None
        self.results, self.result_structure = floats_of(op, "results", self._result)
        self._leads_outside = any(map(self._transform.leads_outside, self.results))

    def _released(self, tree: Any) -> Any:
        """Returns a tree without the histories that only this call has caused."""

        def released(leaf: Any) -> Any:
            if not (isinstance(leaf, _core.TensorBase) and leaf.requires_grad):
                return leaf
            is_kept = self._is_tracking and self._transform.leads_outside(leaf)
            return leaf if is_kept else leaf.detach()

        leaves: list[Any] = []
        return unflatten(flatten(tree, leaves), map(released, leaves))

    def value(self) -> Any:
        """Returns the function's result."""
        return self._released(self._result)

    def aux(self) -> Any:
        """Returns what the function gave beside its result."""
        return self._released(self._aux)

    def fitted(self, name: str, tree: Any, of_results: bool) -> list[Tensor]:
        """Returns the leaves of a tree that must be like the results, or else the arguments."""
        side = "results" if of_results else "arguments"
        leaves = _in_order(tree, self.result_structure if of_results else self.argument_structure)
        if leaves is None:
            raise ValueError(f"{self._op}: the {name} must be nested as the {side} are")
        vectors, _ = floats_of(self._op, name, leaves)
        likes = self.results if of_results else self.arguments
        found, wanted = ([tensor._shape for tensor in each] for each in (vectors, likes))
        if found != wanted:
            raise ValueError(
                f"{self._op}: the {name} have shapes {found}, and must have those of the {side}, "
                f"{wanted}"
            )
        return vectors

    def _passed(
        self,
        roots: Sequence[Tensor | None],
        seeds: Sequence[Tensor | None],
        targets: list[Tensor],
        is_last: bool = False,
    ) -> list[Tensor]:
        pairs = zip(roots, seeds, strict=True)
        starts = [(root, seed) for root, seed in pairs if root is not None and root.requires_grad]
        is_seed_tracked = any(seed is not None and seed.requires_grad for seed in seeds)
        keeps_tape = _core.is_grad_enabled() and (
            is_seed_tracked or (self._is_tracking and self._leads_outside)
        )
        found = _core.grad(starts, targets, keeps_tape or not is_last, keeps_tape)
        if self._is_strict and (len(starts) < len(roots) or any(grad is None for grad in found)):
            raise RuntimeError(
                f"{self._op}: a result does not depend on the inputs, or an input has no effect on "
                "the results; pass strict=False to get zeros there"
            )
        ends = zip(found, targets, strict=True)
        return [ops.zeros_like(target) if grad is None else grad for grad, target in ends]

    def pull(self, cotangents: Sequence[Tensor | None], is_last: bool = False) -> list[Tensor]:
        """Returns the product of a vector and the Jacobian. If it `is_last`, it frees the tape."""
        return self._passed(self.results, cotangents, self.arguments, is_last)

    def pusher(self, is_forward_mode: bool = True) -> Callable[[Sequence[Tensor]], list[Tensor]]:
        """Returns the function that multiplies the Jacobian by a vector. Unless it
        `is_forward_mode`, that is just the transpose of `pull`, hooks and all."""
        if is_forward_mode and self._is_cut:
            raise RuntimeError(
                f"{self._op}: the function uses no_grad(), which would stop a tangent here, and "
                "does not in PyTorch; remove it, and use detach() where a derivative should stop"
            )
        seeds = [self._transform.track(self._transform.zeros_like(each)) for each in self.results]
        starts = [pair for pair in zip(self.results, seeds, strict=True) if pair[0].requires_grad]
        earlier, forward_mode.is_transposing = forward_mode.is_transposing, is_forward_mode
        try:
            pulled = _core.grad(starts, self.arguments, True, True)
        except RuntimeError as error:
            error.add_note(f"{self._op} transposes a backward pass; write x = x + y for x += y")
            raise
        finally:
            forward_mode.is_transposing = earlier
        return lambda tangents: self._passed(pulled, tangents, seeds)

    def _applied(
        self, linear: Callable[..., list[Tensor]], likes: list[Tensor], chunk: int | None
    ) -> list[Tensor]:
        """Returns what a linear map makes of each unit vector. A `chunk` of 1 needs no `vmap`."""
        with set_grad_enabled(self._is_tracking):
            basis = _basis(likes)
            if chunk != 1 or not basis[0]._shape[0]:
                return vmap(linear, chunk_size=chunk)(basis)  # type: ignore[no-any-return]
            rows = [
                linear(vector) for vector in zip(*(part.unbind() for part in basis), strict=True)
            ]
            return [ops.stack(column) for column in zip(*rows, strict=True)]

    def rows(self, chunk: int | None = None) -> Blocks:
        """Returns the Jacobian, by one backward pass for each `chunk` of its rows."""
        for result in self.results if self._is_strict else ():
            self._passed([result], [ops.ones_like(result)], self.arguments)
        sizes = [result.numel() for result in self.results]
        columns = [rows.split(sizes) for rows in self._applied(self.pull, self.results, chunk)]
        return self._blocks(lambda result, argument: columns[argument][result])

    def columns(self) -> Blocks:
        """Returns the Jacobian, by one forward pass for all of its columns."""
        pushed = self._applied(self.pusher(), self.arguments, None)
        sizes = [argument.numel() for argument in self.arguments]
        rows = [columns.movedim(0, -1).split(sizes, -1) for columns in pushed]
        return self._blocks(lambda result, argument: rows[result][argument])

    def _blocks(self, block: Callable[[int, int], Tensor]) -> Blocks:
        return [
            [
                block(row, column).reshape(result._shape + argument._shape)._as_result()
                for column, argument in enumerate(self.arguments)
            ]
            for row, result in enumerate(self.results)
        ]
