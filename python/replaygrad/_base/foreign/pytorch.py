"""PyTorch's objects: its tensors are read as data, and the rest is refused by name."""

import sys
import warnings
from typing import Any

import numpy as np

from ... import _core

PORT = (
    "use replaygrad's nn, functional and optim in place of torch's, and bring weights over with "
    "load_state_dict; or keep all of PyTorch's, and use replaygrad.torch"
)


def as_array(tensor: Any) -> Any:
    """Returns the values of a PyTorch tensor."""
    # NumPy has no bfloat16 or float8, and float32 holds every value of each.
    is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
    if _core.is_tracing():
        try:
            return np.asarray(tensor)
        except (TypeError, RuntimeError):
            # The guards read it through NumPy, and so would miss a change of its contents.
            raise _core.TraceError(
                "a compiled function cannot capture a PyTorch tensor that NumPy cannot read as it "
                "is; pass it as an argument, or convert it with rg.tensor outside"
            ) from None
    return (tensor.float() if is_narrow else tensor).numpy(force=True)


def _is_pytorchs(value: object) -> bool:
    """Whether it is a function of PyTorch, or an instance of a class that derives from one."""
    homes = (getattr(owner, "__module__", None) for owner in (value, *type(value).__mro__))
    return any(str(home).partition(".")[0] == "torch" for home in homes)


def _name(value: object) -> str:
    return str(getattr(value, "__name__", type(value).__name__))


def refuse_pytorch(op: str, *given: object) -> None:
    """Raises if any of these is PyTorch's. Its classes have the names of ours, so an error that
    gave only the name would not show the cause."""
    names = [_name(value) for value in given if "torch" in sys.modules and _is_pytorchs(value)]
    if names:
        raise TypeError(f"{op} got PyTorch's {', '.join(names)}, not replaygrad's; {PORT}")


def _items(value: Any, depth: int = 4) -> list[Any]:
    """Returns what is in plain lists, tuples and dicts, which may hold themselves."""
    if type(value) not in (list, tuple, dict) or not depth:
        return [value]
    parts = value.values() if type(value) is dict else value
    return [
        item
        for part in parts
        if not isinstance(part, int | float | str)
        for item in _items(part, depth - 1)
    ]


def check_attribute(owner: str, name: str, value: Any) -> None:
    """Refuses PyTorch's modules and parameters as an attribute of one of our modules, alone or in
    plain lists and dicts, and warns of those that have nothing to train."""
    nn = sys.modules.get("torch.nn")
    if not hasattr(nn, "Module"):
        return
    layer, parameter = vars(nn)["Module"], vars(nn)["Parameter"]
    found = [item for item in _items(value) if issubclass(type(item), (layer, parameter))]
    if not found:
        return
    held = f"{owner}.{name} holds PyTorch's {_name(found[0])}"
    weights = (w for x in found for w in (x.parameters() if isinstance(x, layer) else [x]))
    if any(weight.requires_grad for weight in weights):
        raise TypeError(
            f"{held}, which replaygrad would neither train nor save; {PORT}. To keep it fixed, "
            "call its requires_grad_(False) first"
        )
    warnings.warn(
        f"{held}, which state_dict(), to(), train() and eval() leave out; keep it outside the "
        f"module, or {PORT}",
        stacklevel=3,
    )
