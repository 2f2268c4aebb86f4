"""The gradients that leaves have gathered."""

from .._tensors.tensor import Tensor


def clear_grad(leaf: Tensor, set_to_none: bool) -> None:
    """Drops a leaf's gradient, or fills it with zeros."""
    if set_to_none:
        leaf.grad = None
    elif (grad := leaf.grad) is not None:
        if grad.requires_grad:
            leaf.grad = grad = grad.detach()
        grad.zero_()
