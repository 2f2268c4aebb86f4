"""PyTorch's tensors from outside a trace, and ours that stand for them.

One that the function reaches by itself gets a *twin* on its memory, which the plan captures. An
argument, the content of a variable slot, and a tensor whose memory cannot be shared or keeps moving
are *borrowed*: each call gives them to the plan as further arguments.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any

import torch

from .. import _core
from .._compile.following.changes import Effect
from .._compile.program import Step
from .._tensors.tensor import Tensor
from ._exchange import LIBRARY
from ._stand_in import TracedTensor, check_device, directly, our_dtype

if TYPE_CHECKING:
    from .._compile.recording import Recording

# After so many moves of its memory a tensor is borrowed, so that `p.data = ...` between calls stops
# costing a trace. One move, as by `share_memory()`, must not slow all later calls.
_MOVES_TO_BORROW = 2
_PLAIN_BEHAVIOURS = torch.Tensor.__torch_function__.__func__, torch.nn.Parameter.__torch_function__


@dataclass(eq=False)
class Met:
    """One of PyTorch's tensors."""

    real: torch.Tensor
    ours: Tensor
    # Whether it required grad, and had no history, when it was met.
    is_tracked: bool
    is_leaf: bool
    is_shared: bool
    # If it is borrowed: what the function holds, and its place among the plan's arguments.
    stand_in: TracedTensor | None = None
    argument: int = -1
    # Whether a call must check its `requires_grad`.
    has_role: bool = True
    # Whether an effect writes into it after the plan.
    is_overwritten: bool = False


def _bytes_of(tensor: torch.Tensor) -> tuple[int, int]:
    """Returns where a tensor starts and ends in its storage."""
    start, steps = tensor.storage_offset(), zip(tensor.shape, tensor.stride(), strict=True)
    length = tensor.numel() and 1 + sum((size - 1) * stride for size, stride in steps)
    return start * tensor.element_size(), (start + length) * tensor.element_size()


def _check_plain(tensor: torch.Tensor) -> None:
    kind = type(tensor)
    if torch.nn.parameter.is_lazy(tensor):
        raise _core.TraceError("a lazy module has no weights yet; call it once before compiling it")
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        raise _core.TraceError("torch.func cannot transform a compiled function; use the plain one")
    check_device(tensor.device)
    our_dtype(tensor.dtype)
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_neg():
        name = "nested" if tensor.is_nested else "negated" if tensor.is_neg() else tensor.layout
        raise _core.TraceError(f"replaygrad has no {name} tensors; convert this one to a dense one")
    behaviour = getattr(kind.__torch_function__, "__func__", kind.__torch_function__)
    if behaviour not in _PLAIN_BEHAVIOURS or not torch._C._has_storage(tensor):
        raise _core.TraceError(
            f"replaygrad cannot tell what a {kind.__name__} does; pass as_subclass(torch.Tensor)"
        )
    if tensor.numel() and _bytes_of(tensor)[1] > tensor.untyped_storage().nbytes():
        raise _core.TraceError(
            f"the storage of a tensor of shape {tuple(tensor.shape)} has been resized, and no "
            "longer holds it; give it memory again"
        )


def _are_apart(first: torch.Tensor, second: torch.Tensor) -> bool:
    if torch._C._storage_address(first) != torch._C._storage_address(second):
        return True
    (start, end), (other_start, other_end) = _bytes_of(first), _bytes_of(second)
    return max(start, other_start) >= min(end, other_end)


def _write_back(real: torch.Tensor, value: torch.Tensor) -> None:
    with torch.set_grad_enabled(value.requires_grad):
        real.copy_(value)


class Outside:
    """Those that one run of a function has met."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        # By the address of the real tensor, in the order in which they were met.
        self.met: dict[int, Met] = {}
        self.borrowed: list[Met] = []
        # A twin for each run of memory, which tensors that are tied by their `data` share.
        self._memories: dict[tuple[object, ...], Tensor] = {}
        # For each of our tensors that lies in outside memory of other strides than row-major ones,
        # by its address: that tensor, and PyTorch's own view there, by which its rules for views
        # go.
        self.strided: dict[int, tuple[Tensor, torch.Tensor]] = {}
        # The copies that stand where PyTorch has a view, and so must not be written.
        self.false_views: list[Tensor] = []
        # Whether a backward pass of the function's own is running, and whether one has.
        self.is_in_pass = self.has_passed = False

    def ours(self, tensor: torch.Tensor, has_role: bool = True) -> Tensor:
        """Returns our tensor for a stand-in, or for a tensor that the function has reached."""
        if type(tensor) is TracedTensor:
            return tensor._ours
        met = self.met.get(id(tensor)) or self._capture(tensor, has_role)
        met.has_role |= has_role
        if met.stand_in is not None:
            # It has come by another way too, so each call must find the same tensor there.
            self._recording.follower.reads.variables.real(met.stand_in)
        return met.ours

    def _meet(self, real: torch.Tensor) -> Met:
        def make() -> Met:
            _check_plain(real)
            ours, is_shared = _core.borrow(LIBRARY, real, real.untyped_storage())
            if is_shared and real.numel():
                memory = real.data_ptr(), real.dtype, real.shape, real.stride()
                first = self._memories.setdefault(memory, ours)
                ours = ours if first is ours else first._data()
            ours.requires_grad = real.requires_grad
            if real.is_leaf and real.grad is not None:
                _check_plain(real.grad)
                ours.grad = _core.borrow(LIBRARY, real.grad, real.grad)[0]
            return Met(real, ours, real.requires_grad, real.is_leaf, is_shared)

        with directly():
            met = self._recording.unfollowed(lambda: _core.untraced(make))
        self.met[id(real)] = met
        self._note_strides(met)
        return met

    def _note_strides(self, met: Met) -> None:
        with directly():
            if not met.real.is_contiguous():
                self.strided[id(met.ours)] = met.ours, met.real.detach()

    def as_view(self, ours: Tensor, source: Tensor, is_view: bool) -> Tensor:
        """Returns a result that sees writes into its source just if PyTorch's `is_view` does."""
        if (ours._storage_id == source._storage_id) == is_view:
            return ours
        if not is_view:
            return ours.clone()
        ours._mirror(source)
        self.false_views.append(ours)
        return ours

    def attribute(self, stand_in: TracedTensor, name: str) -> Any:
        """Returns what the user has put on the tensor behind a stand-in."""
        follower, real = self._recording.follower, stand_in._real
        if name == "_is_param":
            return isinstance(real, torch.nn.Parameter)
        variables, program = follower.reads.variables, follower.numbers.program
        if name in vars(real):
            return follower.get_attribute(variables.real(stand_in), name)
        program.check("not hasattr({}, {})", variables.originals[id(stand_in)][1], repr(name))
        raise AttributeError(f"'Tensor' object has no attribute {name!r}")

    def refuse_observer(self, tensor: torch.Tensor) -> None:
        """Only a part of the gradient of what PyTorch has computed passes through the function."""
        ours = self.ours(tensor)
        if any(met.ours is ours and not met.is_leaf for met in self.met.values()):
            raise _core.TraceError(
                "the function asks for the gradient of a tensor that PyTorch has computed outside "
                "it, by a hook, retain_grad() or grad; do that outside"
            )

    def _capture(self, real: torch.Tensor, has_role: bool) -> Met:
        met = self._meet(real)
        met.has_role = has_role
        if not (met.is_shared and met.is_leaf) or self._keeps_moving(real):
            program = self._recording.follower.numbers.program
            self._borrow(met, program.step("{}", program.constant(real)), is_argument=False)
        return met

    def _keeps_moving(self, real: torch.Tensor) -> bool:
        known = self._recording.knowledge.of_dialect.setdefault("addresses", {})
        with directly():
            address = real.data_ptr()
        # It goes by address, since `swap_tensors` refuses a tensor with a weak reference.
        last, moves = known.get(id(real), (address, 0))
        known[id(real)] = address, (moves := moves + (address != last))
        return bool(moves >= _MOVES_TO_BORROW)

    def borrow(self, real: torch.Tensor, step: Step, is_argument: bool) -> Any:
        """Returns the stand-in for what `step` gives on each call."""
        program, variables = (x := self._recording.follower).numbers.program, x.reads.variables
        if (met := self.met.get(id(real))) is None:
            return self._borrow(self._meet(real), step, is_argument)
        if met.stand_in is None:
            program.check("{} is {}", step, program.constant(real))
            return real
        program.check("{} is {}", step, variables.originals[id(met.stand_in)][1])
        return met.stand_in

    def _borrow(self, met: Met, step: Step, is_argument: bool) -> TracedTensor:
        follower = self._recording.follower
        if not is_argument:
            follower.numbers.program.arguments.append(step)
            follower.numbers.program.computes_arguments = True
        met.argument = _core.argument_count()
        # Each call makes another tensor, which shares its storage with no twin.
        with directly():
            own = _core.untraced(lambda: _separate(met))
            kind = met.real.dtype
        met.ours = _core.add_tensor_argument(own)
        if not met.is_leaf:
            earlier = _core.set_grad_enabled(True)
            (met.ours,) = _core.attach_rule(self._leave, [met.ours], [met.ours], [])
            _core.set_grad_enabled(earlier)
        self._note_strides(met)
        met.stand_in = TracedTensor(met.ours, kind)
        met.stand_in._real = met.real
        follower.reads.variables.stands_for(met.stand_in, met.real, step)
        if not is_argument:
            follower.reads.variables.of_slots.add(id(met.stand_in))
        self.borrowed.append(met)
        return met.stand_in

    def _leave(self, grads: list[Tensor | None], kept: list[Tensor]) -> list[Tensor | None]:
        """The gradient rule of a tensor that PyTorch has computed."""
        if self.is_in_pass:
            raise self._recording.follower.refuse(
                "the function calls backward() into a graph that PyTorch built outside it; compute "
                "that part inside too, detach() it, or call backward() outside"
            )
        return grads

    def write_back(self) -> None:
        """Has each call repeat, through PyTorch, the writes that do not reach its memory or its
        graph by themselves."""
        follower = self._recording.follower
        if any(copy._version for copy in self.false_views):
            raise _core.TraceError(
                "the function writes into a view whose strides replaygrad does not share; call "
                "contiguous() before view() or reshape()"
            )
        self._keep_computed_apart()
        for met in self.met.values():
            for attribute in [] if met.stand_in is None else vars(met.stand_in).items():
                follower.changes.add(Effect(setattr, met.stand_in, attribute, None))
            has_history = not (met.ours.is_leaf or self.has_passed)
            if met.ours._version and (has_history or not (met.is_shared and met.is_leaf)):
                met.is_overwritten = met.stand_in is not None and met.is_shared
                value = TracedTensor((met.ours if has_history else met.ours.detach()).clone())
                target = met.real if met.stand_in is None else met.stand_in
                follower.changes.add(Effect(_write_back, target, (value,), None))

    def _keep_computed_apart(self) -> None:
        """The function holds a copy of a tensor that PyTorch has computed, so the engine's own
        check of shared memory does not see what is done to it."""
        follower = self._recording.follower
        program, originals = follower.numbers.program, follower.reads.variables.originals
        for computed, other in product(
            (x for x in self.borrowed if not x.is_leaf), self.met.values()
        ):
            if computed is other or not (computed.ours._version or other.ours._version):
                continue
            with directly():
                if not _are_apart(computed.real, other.real):
                    raise _core.TraceError(
                        "the function writes into a tensor, and also uses another in the same "
                        "PyTorch storage, so a replay would not see the write; take the views of "
                        "one tensor inside the function, or copy one of them"
                    )
            if other.stand_in is not None:
                steps = (originals[id(x.stand_in)][1] for x in (computed, other))
                program.check("{}({}, {})", program.constant(_are_apart), *steps)

    def exchange(self, plan: _core.Plan, leaves: list[Any], seed: Any) -> _core.Exchange:
        """Returns the native side of these tensors, for the plan of this run."""
        twins = [(x.real, x.ours, x.has_role) for x in self.met.values() if x.stand_in is None]
        borrowed = [(x.real, x.argument, x.is_overwritten) for x in self.borrowed]
        firsts: dict[int, int] = {}
        places = [
            (place, firsts.setdefault(id(leaf), place))
            for place, leaf in enumerate(leaves)
            if isinstance(leaf, torch.Tensor)
        ]
        return _core.Exchange(LIBRARY, plan, twins, borrowed, places, seed)


def _separate(met: Met) -> Tensor:
    own, _ = _core.borrow(LIBRARY, met.real, met.real)
    own.requires_grad, own.grad = met.is_tracked, met.ours.grad
    return own
