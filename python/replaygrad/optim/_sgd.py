"""Stochastic gradient descent."""

from collections.abc import Mapping
from typing import Any

from .._tensors.ops import tensor, where
from .._tensors.tensor import Tensor
from ._optimizer import Optimizer, Params, check_range, descent_gradient, new_moment


class SGD(Optimizer):
    """Gradient descent, with momentum, Nesterov's variant and weight decay as options."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    def _checked(self, group: dict[str, Any]) -> dict[str, Any]:
        check_range(group, "lr", "momentum", "dampening", "weight_decay")
        if group["nesterov"] and (not group["momentum"] or group["dampening"]):
            raise ValueError("Nesterov's variant needs a momentum, and no dampening")
        return group

    def _new_state(self, parameter: Tensor, group: dict[str, Any]) -> dict[str, Tensor]:
        return {"momentum_buffer": new_moment(parameter), "_started": tensor(False)}

    def _fitted(
        self, parameter: Tensor, group: dict[str, Any], saved: Mapping[str, Any]
    ) -> dict[str, Any]:
        started = saved.get("momentum_buffer") is not None
        return super()._fitted(parameter, group, {"_started": started, **saved})

    def _has_started(self, state: dict[str, Any]) -> bool:
        return bool(state.get("_started", True))

    def _update(self, group: dict[str, Any], parameters: list[Tensor]) -> None:
        lr, momentum, dampening = group["lr"], group["momentum"], group["dampening"]
        for parameter in parameters:
            # Plain SGD is so cheap that an idle decay would show, so it gets a plan without one.
            grad = descent_gradient(parameter, group, group["weight_decay"] != 0)
            if momentum != 0:
                velocity, started = self._state_of(parameter, group, "momentum_buffer", "_started")
                # The first gradient is taken whole.
                push = where(started, (1 - dampening) * grad, grad) if dampening != 0 else grad
                velocity.copy_(momentum * velocity + push)
                started.copy_(True)
                grad = grad + momentum * velocity if group["nesterov"] else velocity
            parameter.sub_(lr * grad)
