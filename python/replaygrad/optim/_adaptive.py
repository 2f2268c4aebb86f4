"""Optimizers that divide the gradient by its past size: RMSprop, Adagrad and Adadelta."""

from typing import Any

from .._base.publishing import publish
from .._tensors.ops import full_like
from .._tensors.tensor import Tensor
from ._optimizer import Optimizer, Params, check_range, descent_gradient, new_count, new_moment


class _Adaptive(Optimizer):
    def _has_started(self, state: dict[str, Any]) -> bool:
        return bool(state.get("step", True))

    def _update(self, group: dict[str, Any], parameters: list[Tensor]) -> None:
        for parameter in parameters:
            parameter.sub_(self._delta(parameter, descent_gradient(parameter, group), group))

    def _delta(self, parameter: Tensor, grad: Tensor, group: dict[str, Any]) -> Tensor:
        """Updates a parameter's state, and returns what to subtract from the parameter."""
        raise NotImplementedError


def _update_average(average: Tensor, value: Tensor, keep: float) -> Tensor:
    return average.copy_(keep * average + (1 - keep) * value)


class RMSprop(_Adaptive):
    """Divides the gradient by the root of its running mean square, which decays by `alpha`. If
    `centered`, it divides by the running standard deviation."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        numbers = {"lr": lr, "momentum": momentum, "alpha": alpha, "eps": eps}
        options = {"centered": centered, "weight_decay": weight_decay, "maximize": maximize}
        super().__init__(params, numbers | options)

    def _checked(self, group: dict[str, Any]) -> dict[str, Any]:
        check_range(group, "lr", "alpha", "eps", "weight_decay", "momentum")
        return group

    def _new_state(self, parameter: Tensor, group: dict[str, Any]) -> dict[str, Tensor]:
        used = {
            "square_avg": True,
            "momentum_buffer": group["momentum"] != 0,
            "grad_avg": group["centered"],
        }
        return {"step": new_count(), **{key: new_moment(parameter) for key in used if used[key]}}

    def _delta(self, parameter: Tensor, grad: Tensor, group: dict[str, Any]) -> Tensor:
        square, step = self._state_of(parameter, group, "square_avg", "step")
        step.add_(1)
        variance = _update_average(square, grad * grad, group["alpha"])
        if group["centered"]:
            (mean,) = self._state_of(parameter, group, "grad_avg")
            # Rounding can take the variance of a steady gradient below zero.
            variance = (variance - _update_average(mean, grad, group["alpha"]).square()).relu()
        delta: Tensor = grad / (variance.sqrt() + group["eps"])
        if group["momentum"] != 0:
            (velocity,) = self._state_of(parameter, group, "momentum_buffer")
            delta = velocity.copy_(group["momentum"] * velocity + delta)
        return delta.mul(group["lr"])


class Adagrad(_Adaptive):
    """Divides the gradient by the root of the sum of all its squares so far."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        fused: bool | None = None,
    ) -> None:
        numbers = {"lr": lr, "lr_decay": lr_decay, "eps": eps, "weight_decay": weight_decay}
        options = {"initial_accumulator_value": initial_accumulator_value, "maximize": maximize}
        super().__init__(params, numbers | options)

    def _checked(self, group: dict[str, Any]) -> dict[str, Any]:
        check_range(group, "lr", "lr_decay", "weight_decay", "initial_accumulator_value", "eps")
        return group

    def _new_state(self, parameter: Tensor, group: dict[str, Any]) -> dict[str, Tensor]:
        total = full_like(parameter, group["initial_accumulator_value"])
        return {"step": new_count(), "sum": total}

    def _delta(self, parameter: Tensor, grad: Tensor, group: dict[str, Any]) -> Tensor:
        total, step = self._state_of(parameter, group, "sum", "step")
        rate: Tensor = group["lr"] / (1 + step.double() * group["lr_decay"])
        step.add_(1)
        return rate.mul(grad / (total.add_(grad * grad).sqrt() + group["eps"]))


class Adadelta(_Adaptive):
    """Scales the gradient by the running size of the updates over that of the gradients. Both
    decay by `rho`."""

    def __init__(
        self,
        params: Params,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
    ) -> None:
        numbers = {"lr": lr, "rho": rho, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, numbers | {"maximize": maximize})

    def _checked(self, group: dict[str, Any]) -> dict[str, Any]:
        check_range(group, "lr", "rho", "eps", "weight_decay")
        if group["rho"] > 1:
            raise ValueError(f"rho must be in [0, 1], not {group['rho']!r}")
        return group

    def _new_state(self, parameter: Tensor, group: dict[str, Any]) -> dict[str, Tensor]:
        averages = {key: new_moment(parameter) for key in ("square_avg", "acc_delta")}
        return {"step": new_count(), **averages}

    def _delta(self, parameter: Tensor, grad: Tensor, group: dict[str, Any]) -> Tensor:
        square, moved, step = self._state_of(parameter, group, "square_avg", "acc_delta", "step")
        rho, eps = group["rho"], group["eps"]
        step.add_(1)
        delta: Tensor = (
            (moved + eps).sqrt() / (_update_average(square, grad * grad, rho) + eps).sqrt() * grad
        )
        _update_average(moved, delta * delta, rho)
        return delta.mul(group["lr"])


publish("replaygrad.optim", Adadelta, Adagrad, RMSprop)
