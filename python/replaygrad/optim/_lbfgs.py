"""L-BFGS. Its control flow reads the loss, so it runs outside plans, on a closure that may be one.

The state has PyTorch's keys. `d` and `t` are the last direction and step. The history holds changes
of the gradient (`old_dirs`) and of the parameters (`old_stps`), and 1 over their products (`ro`).
"""

import math
import sys
from collections.abc import Callable, Mapping
from typing import Any

from .. import _core
from .._base.publishing import publish
from .._core import TraceError
from .._tensors.convert import operand
from .._tensors.ops import zeros_like
from .._tensors.tensor import Tensor
from ..autograd import enable_grad, no_grad
from ..nn.utils import parameters_to_vector, vector_to_parameters
from ._line_search import Trial, WolfeSearch
from ._optimizer import Optimizer, Params, check_range, copy_to_device_of

# A pair with less curvature than this would spoil the estimate of the Hessian.
_LEAST_CURVATURE = 1e-10
# The line search stops when no parameter differs by this much between the ends of its bracket.
_LEAST_MOVE = 1e-9


def _dot(a: Tensor, b: Tensor) -> float:
    return float((a * b).sum())


def _largest(vector: Tensor) -> float:
    return float(vector.abs().amax())


class _Objective:
    """The closure as a function of one vector, and a count of its calls."""

    def __init__(self, closure: Callable[[], Any], parameters: list[Tensor]) -> None:
        self._closure, self._parameters = enable_grad()(closure), parameters
        self.calls = 0
        self.first_result: Any = None

    def __call__(self) -> tuple[float, Tensor]:
        result = _core.call_in_phase("forward", self._closure)
        if result is None:
            raise TypeError("LBFGS: the closure returned None; make it return the loss")
        if not self.calls:
            self.first_result = result
        self.calls += 1
        grads = [zeros_like(p) if p.grad is None else p.grad for p in self._parameters]
        return float(result), parameters_to_vector(grads)

    def move(self, direction: Tensor, step: float) -> None:
        origin = parameters_to_vector(self._parameters)
        vector_to_parameters(origin + direction * step, self._parameters)

    def search(self, start: Trial, direction: Tensor, step: float, spare: int) -> Trial:
        """Searches along `direction`, and puts the parameters back, even if the closure raises."""
        origin = parameters_to_vector(self._parameters)

        def evaluate(step: float) -> Trial:
            vector_to_parameters(origin + direction * step, self._parameters)
            loss, grad = self()
            return Trial(step, loss, _dot(grad, direction), grad)

        try:
            return WolfeSearch(evaluate, start, spare, _LEAST_MOVE / _largest(direction)).run(step)
        finally:
            vector_to_parameters(origin, self._parameters)


def _remember(state: dict[str, Any], grad: Tensor, size: int) -> None:
    """Adds the last move to the history."""
    change, move = grad - state["prev_flat_grad"], state["d"] * state["t"]
    curvature = _dot(change, move)
    if curvature > _LEAST_CURVATURE:
        for key, item in (("old_dirs", change), ("old_stps", move), ("ro", 1 / curvature)):
            state[key] = [*state[key], item][-size:]
        state["H_diag"] = curvature / _dot(change, change)


def _direction(state: dict[str, Any], grad: Tensor) -> Tensor:
    """Returns minus the gradient times the estimate of the inverse Hessian, by two loops."""
    history = list(zip(state["old_dirs"], state["old_stps"], state["ro"], strict=True))
    direction, weights = -grad, []
    for change, move, scale in reversed(history):
        weights.append(scale * _dot(move, direction))
        direction = direction - change * weights[-1]
    direction = direction * float(state["H_diag"])
    for change, move, scale in history:
        direction = direction + move * (weights.pop() - scale * _dot(change, direction))
    return direction


class LBFGS(Optimizer):
    """Limited-memory BFGS, for one group of parameters and a loss that is the same at each call.

    Each `step(closure)` makes up to `max_iter` updates in about `max_eval` calls of the closure,
    and stops early once the gradient is within `tolerance_grad`, or the loss or the parameters
    change by less than `tolerance_change`. `line_search_fn` is None or "strong_wolfe". Compile the
    closure, and not the step.
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
        }
        super().__init__(params, defaults)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Takes the only group."""
        if self._groups:
            raise ValueError("LBFGS takes one group of parameters; put them all in one list")
        super().add_param_group(param_group)

    def _checked(self, group: dict[str, Any]) -> dict[str, Any]:
        check_range(group, "lr")
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise ValueError(
                f"line_search_fn must be None or 'strong_wolfe', not {group['line_search_fn']!r}"
            )
        if not group["history_size"] >= 1:
            raise ValueError(f"history_size must be at least 1, not {group['history_size']}")
        if not group["params"]:
            raise ValueError("LBFGS got no parameters; pass model.parameters() afresh")
        return group

    def _fitted(
        self, parameter: Tensor, group: dict[str, Any], saved: Mapping[str, Any]
    ) -> dict[str, Any]:
        shape = (sum(p.numel() for p in group["params"]),)

        def vector(value: Any) -> Tensor:
            if operand(value)._shape != shape:
                raise ValueError(
                    f"a saved vector has shape {operand(value)._shape}, not {shape}; build the "
                    "model as it was when it was saved"
                )
            return copy_to_device_of(parameter, value)

        counts = {"func_evals": int, "n_iter": int}
        lasts = {"d": vector, "prev_flat_grad": vector, "t": float, "prev_loss": float}
        singles: dict[str, Any] = counts | lasts | {"H_diag": float}
        lists: dict[str, Any] = {"old_dirs": vector, "old_stps": vector, "ro": float}
        needed = [*singles, *lists] if saved.get("n_iter") else [*counts] if saved else []
        if missing := [key for key in needed if key not in saved]:
            raise ValueError(
                f"the saved state lacks {missing}; load it into the kind of optimizer that saved it"
            )
        return {
            key: list(map(lists[key], saved[key])) if key in lists else singles[key](saved[key])
            for key in needed
        }

    @no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates the parameters. `closure` clears the gradients, computes the loss, calls
        `backward()` and returns the loss. Returns its first result."""
        if _core.is_tracing():
            raise TraceError(
                "LBFGS reads the loss to choose its steps, so it cannot run inside a compiled "
                "function or a TrainStep; compile the closure alone, and call "
                "optimizer.step(closure) outside it"
            )
        if not callable(closure):
            raise TypeError("LBFGS.step needs a closure that computes the loss and its gradients")
        group = self.param_groups[0]
        state, objective = self.state[group["params"][0]], _Objective(closure, group["params"])
        loss, grad = objective()
        if "d" in state and state["d"].device != grad.device:
            state.update(self._fitted(group["params"][0], group, state))
        state.update({"func_evals": 0, "n_iter": 0} | state)
        try:
            self._descend(group, state, objective, loss, grad)
        finally:
            state["func_evals"] += objective.calls
        return objective.first_result

    @staticmethod
    def _descend(
        group: dict[str, Any],
        state: dict[str, Any],
        objective: _Objective,
        loss: float,
        grad: Tensor,
    ) -> None:
        tolerance, count = group["tolerance_change"], int(min(group["max_iter"], sys.maxsize - 1))
        for iteration in range(1, count + 1):
            if _largest(grad) <= group["tolerance_grad"]:
                return
            step = float(group["lr"])
            if state["n_iter"]:
                _remember(state, grad, int(group["history_size"]))
            else:
                state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1.0)
                step /= max(1.0, float(grad.abs().sum()))
            direction = _direction(state, grad)
            slope = _dot(grad, direction)
            if not math.isfinite(slope + loss):
                raise FloatingPointError(
                    "LBFGS: the loss or its gradient is NaN or infinite; lower lr, or pass "
                    "line_search_fn='strong_wolfe'"
                )
            state.update(d=direction, t=step, prev_flat_grad=grad, prev_loss=loss)
            state["n_iter"] += 1
            if slope > -tolerance or not slope:
                return
            if group["line_search_fn"]:
                spare = group["max_eval"] - objective.calls
                start = Trial(0.0, loss, slope, grad)
                step, loss, _, grad = objective.search(start, direction, step, spare)
                state["t"] = step
            objective.move(direction, step)
            if not group["line_search_fn"] and iteration < count:
                loss, grad = objective()
            is_still = _largest(direction) * step <= tolerance
            is_level = abs(loss - state["prev_loss"]) < tolerance
            if is_still or is_level or objective.calls >= group["max_eval"]:
                return


publish("replaygrad.optim", LBFGS)
