"""What a step trains besides its model: a stateful loss, and parameters that are in no module."""

from typing import Any

from ..._tensors.tensor import Tensor
from ...nn import Module
from ..step import TrainStep


def modules_of(step: TrainStep) -> list[Module]:
    """Returns the model, and the loss function if it is a module."""
    loss_fn = getattr(step.loss_fn, "_compiled_module", step.loss_fn)
    return [step.model, loss_fn] if isinstance(loss_fn, step._library.module) else [step.model]


def _stateful_losses(step: TrainStep) -> list[Module]:
    return [loss for loss in modules_of(step)[1:] if loss.state_dict()]


def _unregistered(step: TrainStep) -> list[Tensor]:
    held = {id(p) for module in modules_of(step) for p in module.parameters()}
    return [
        p for group in step.optimizer.param_groups for p in group["params"] if id(p) not in held
    ]


def state_of(step: TrainStep) -> dict[str, Any]:
    """Returns a snapshot of the loss's state, and of the optimizer's parameters in no module."""
    return {
        "losses": [loss.state_dict() for loss in _stateful_losses(step)],
        "parameters": [parameter.detach().clone() for parameter in _unregistered(step)],
    }


def load(step: TrainStep, state: dict[str, Any]) -> None:
    """Restores what `state_of` returned."""
    losses, unregistered = _stateful_losses(step), _unregistered(step)
    if len(losses) != len(state["losses"]):
        raise ValueError("only one of its loss and this one has weights; call fit as before")
    shapes = [[tuple(p.shape) for p in tensors] for tensors in (state["parameters"], unregistered)]
    if shapes[0] != shapes[1]:
        raise ValueError(
            f"besides the model it trained tensors of shapes {shapes[0]}, not {shapes[1]}; call "
            "fit as before"
        )
    for loss, saved in zip(losses, state["losses"], strict=True):
        loss.load_state_dict(saved)
    for parameter, saved in zip(unregistered, state["parameters"], strict=True):
        parameter.detach().copy_(saved)
