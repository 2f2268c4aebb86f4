"""The model that a report is about."""

from ..._base.foreign.pytorch import refuse_pytorch
from ...nn import Module


def module_of(op: str, model: object) -> Module:
    """Returns a module as it is, and that of a compiled one."""
    module = getattr(model, "_compiled_module", model)
    if not isinstance(module, Module):
        refuse_pytorch(op, model)
        raise TypeError(f"{op} takes an nn.Module, not {type(model).__name__}")
    return module
