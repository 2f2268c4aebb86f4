"""Optimizers that keep Adam's moments, and take another step from them: NAdam and RAdam."""

from typing import Any

from .._base.publishing import publish
from .._tensors.ops import where
from .._tensors.tensor import Tensor
from ._adam import KeepsMoments
from ._optimizer import Params, check_range, new_count

# RAdam trusts the second moment once it averages over more gradients than this.
_FEWEST_GRADIENTS = 5


class _AdamVariant(KeepsMoments):
    """All that depends on the step count is a tensor op, so that one plan serves every step."""

    def _update(self, group: dict[str, Any], parameters: list[Tensor]) -> None:
        for parameter in parameters:
            grad = self._advance(parameter, group)
            parameter.sub_(self._delta(parameter, grad, group))

    def _delta(self, parameter: Tensor, grad: Tensor, group: dict[str, Any]) -> Tensor:
        """Returns what to subtract from a parameter whose moments and count are up to date."""
        raise NotImplementedError


class NAdam(_AdamVariant):
    """Adam with Nesterov's momentum, which rises to `betas[0]` at the rate `momentum_decay`
    (Dozat, 2016). `weight_decay` is an L2 penalty, unless it is decoupled from the gradient."""

    def __init__(
        self,
        params: Params,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        numbers = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        options = {"decoupled_weight_decay": decoupled_weight_decay, "maximize": maximize}
        super().__init__(params, numbers | {"momentum_decay": momentum_decay} | options)

    def _checked(self, group: dict[str, Any]) -> dict[str, Any]:
        check_range(group, "momentum_decay")
        return super()._checked(group)

    def _new_state(self, parameter: Tensor, group: dict[str, Any]) -> dict[str, Tensor]:
        return {**super()._new_state(parameter, group), "mu_product": new_count().fill_(1)}

    def _delta(self, parameter: Tensor, grad: Tensor, group: dict[str, Any]) -> Tensor:
        keys = "exp_avg", "exp_avg_sq", "step", "mu_product"
        mean, square, step, product = self._state_of(parameter, group, *keys)
        (beta1, beta2), lr, step = group["betas"], group["lr"], step.double()
        momentum, next_momentum = (
            beta1 * (1 - 0.5 * 0.96 ** (time * group["momentum_decay"]))
            for time in (step, step + 1)
        )
        product.mul_(momentum)
        of_grad = lr * (1 - momentum) / (1 - product)
        of_mean = lr * next_momentum / (1 - product * next_momentum)
        denominator = (square / (1 - beta2**step)).sqrt() + group["eps"]
        return grad.mul(of_grad).add(mean * of_mean).div(denominator)


class RAdam(_AdamVariant):
    """Rectified Adam, which needs no warm-up (Liu et al., 2020). Its first steps use momentum
    alone. `weight_decay` is an L2 penalty, unless it is decoupled from the gradient."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        numbers = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        options = {"decoupled_weight_decay": decoupled_weight_decay, "maximize": maximize}
        super().__init__(params, numbers | options)

    def _delta(self, parameter: Tensor, grad: Tensor, group: dict[str, Any]) -> Tensor:
        mean, square, step = self._state_of(parameter, group, "exp_avg", "exp_avg_sq", "step")
        (beta1, beta2), step = group["betas"], step.double()
        correction = 1 - beta2**step
        # The length of the plain average that the second moment resembles, in the end and now.
        limit = 2 / (1 - beta2) - 1
        length = limit - 2 * step * beta2**step / correction
        ratio = (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length)
        adaptive = (ratio * correction).sqrt() / (square.sqrt() + group["eps"])
        scale = where(length > _FEWEST_GRADIENTS, adaptive, 1)
        return mean.mul(group["lr"] / (1 - beta1**step)).mul(scale)


publish("replaygrad.optim", NAdam, RAdam)
