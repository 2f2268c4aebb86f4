"""Adam and AdamW."""

from typing import Any

from .. import _core
from .._tensors.ops import maximum
from .._tensors.tensor import Tensor
from ._optimizer import Optimizer, Params, check_range, descent_gradient, new_count, new_moment


class KeepsMoments(Optimizer):
    """The hyperparameters and the state that Adam and its variants share."""

    def _checked(self, group: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(group["betas"], tuple | list) or len(group["betas"]) != 2:
            raise ValueError(f"betas must be two numbers, not {group['betas']!r}")
        check_range(group, "lr", "eps", "weight_decay")
        check_range(group, "betas", below=1)
        return group

    def _new_state(self, parameter: Tensor, group: dict[str, Any]) -> dict[str, Tensor]:
        moments = {key: new_moment(parameter) for key in ("exp_avg", "exp_avg_sq")}
        return {"step": new_count(), **moments}

    def _has_started(self, state: dict[str, Any]) -> bool:
        return bool(state.get("step", True))

    def _advance(self, parameter: Tensor, group: dict[str, Any]) -> Tensor:
        """Applies the weight decay, counts the step and updates both moments, by tensor ops.
        Returns the gradient that went into them."""
        mean, square, step = self._state_of(parameter, group, "exp_avg", "exp_avg_sq", "step")
        (beta1, beta2), is_decoupled = group["betas"], group["decoupled_weight_decay"]
        grad = descent_gradient(parameter, group, not is_decoupled)
        if is_decoupled:
            parameter.mul_(1 - group["lr"] * group["weight_decay"])
        step.add_(1)
        mean.add_((1 - beta1) * (grad - mean))
        square.copy_(beta2 * square + (1 - beta2) * grad * grad)
        return grad


class Adam(KeepsMoments):
    """Adam. `weight_decay` is an L2 penalty, unless it is decoupled from the gradient."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, defaults)

    def _new_state(self, parameter: Tensor, group: dict[str, Any]) -> dict[str, Tensor]:
        largest = {"max_exp_avg_sq": new_moment(parameter)} if group["amsgrad"] else {}
        return super()._new_state(parameter, group) | largest

    def _update(self, group: dict[str, Any], parameters: list[Tensor]) -> None:
        if group["amsgrad"]:
            for parameter in parameters:
                self._update_amsgrad(group, parameter)
            return
        states = [
            (p, *self._state_of(p, group, "exp_avg", "exp_avg_sq", "step")) for p in parameters
        ]
        tuning = group["lr"], *group["betas"], group["eps"], group["weight_decay"]
        _core.adam_step(states, tuning, group["decoupled_weight_decay"], group["maximize"])

    def _update_amsgrad(self, group: dict[str, Any], parameter: Tensor) -> None:
        keys = "exp_avg", "exp_avg_sq", "max_exp_avg_sq", "step"
        mean, square, largest, step = self._state_of(parameter, group, *keys)
        self._advance(parameter, group)
        (beta1, beta2), lr, step = group["betas"], group["lr"], step.double()
        largest.copy_(maximum(largest, square))
        denominator = largest.sqrt() / (1 - beta2**step).sqrt() + group["eps"]
        parameter.sub_(lr / (1 - beta1**step) * mean / denominator)


class AdamW(Adam):
    """Adam whose `weight_decay` shrinks the weights directly, and not through the gradient."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        settings = lr, betas, eps, weight_decay, amsgrad
        super().__init__(params, *settings, maximize=maximize, decoupled_weight_decay=True)

    def _checked(self, group: dict[str, Any]) -> dict[str, Any]:
        # It stays AdamW when it loads the state of an Adam.
        return super()._checked({**group, "decoupled_weight_decay": True})
