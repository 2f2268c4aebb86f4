"""Function transforms, which compose in any order, and the use of a module as a pure function."""

import contextlib
from collections.abc import Sequence
from typing import Any

from . import _core
from ._base import tracing
from ._tensors import ops
from ._tensors.tensor import Tensor
from .autograd._transforms import grad, grad_and_value, hessian, jacfwd, jacrev, jvp, linearize, vjp
from .autograd._vmap import vmap
from .nn import Module
from .nn._modules.normalization import _BatchNorm

__all__ = [
    "functional_call",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "linearize",
    "replace_all_batch_norm_modules_",
    "stack_module_state",
    "vjp",
    "vmap",
]


def _merged(dicts: Any) -> dict[str, Any]:
    if not isinstance(dicts, list | tuple) or not all(isinstance(each, dict) for each in dicts):
        raise TypeError(
            "functional_call takes a dict of tensors by name, or a tuple of such dicts, as in "
            "dict(module.named_parameters())"
        )
    merged: dict[str, Any] = {}
    for name, tensor in (item for each in dicts for item in each.items()):
        if name in merged:
            raise ValueError(f"functional_call: {name!r} is in two of the dicts; keep one")
        if tensor is not None and not isinstance(tensor, _core.TensorBase):
            raise TypeError(f"functional_call: {name!r} is {type(tensor).__name__}, and no tensor")
        merged[name] = tensor
    return merged


def _with_ties(given: dict[str, Any], own: dict[str, Tensor]) -> dict[str, Any]:
    """Adds the other names of each tensor that the module holds under several."""
    chosen: dict[int, str] = {}
    for name in filter(own.__contains__, given):
        first = chosen.setdefault(id(own[name]), name)
        if given[first] is not given[name]:
            raise ValueError(
                f"functional_call: {first!r} and {name!r} are tied, but get different tensors; "
                "pass one of them, or tie_weights=False"
            )
    return given | {name: given[chosen[id(x)]] for name, x in own.items() if id(x) in chosen}


def _put(module: Module, name: str, *value: object) -> None:
    """Sets or deletes an attribute, whatever kind of member it is."""
    module._change(name, object.__setattr__ if value else object.__delattr__, *value)


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: dict[str, Tensor] | Sequence[dict[str, Tensor]],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Returns `module(*args, **kwargs)`, with these tensors in the place of its parameters and
    buffers of the same dotted names. The module is as before afterwards.

    With `tie_weights`, a tensor also takes the places that are tied to its own. With `strict`, the
    names must be exactly the module's. A buffer that the call assigns anew is put into its dict.
    """
    root = getattr(module, "_compiled_module", module)
    if not isinstance(root, Module):
        raise TypeError(f"functional_call takes a module, not {type(module).__name__}")
    own: dict[str, Tensor] = dict(root.named_parameters(remove_duplicate=False))
    own.update(root.named_buffers(remove_duplicate=False))
    dicts: Any = parameter_and_buffer_dicts
    dicts = [dicts] if isinstance(dicts, dict) else dicts
    given = _merged(dicts)
    given = _with_ties(given, own) if tie_weights else given
    if strict and given.keys() != own.keys():
        raise ValueError(
            f"functional_call: the names {sorted(own.keys() - given.keys())} are missing, and "
            f"{sorted(given.keys() - own.keys())} are unexpected; fix those, or leave strict out"
        )
    places = {}
    with contextlib.ExitStack() as restoring:
        for name, tensor in given.items():
            path, _, key = name.rpartition(".")
            owner = root.get_submodule(path)
            places[name] = owner, key
            restoring.callback(
                _put, owner, key, *([vars(owner)[key]] if key in vars(owner) else [])
            )
            _put(owner, key, tensor)
        positional = () if args is None else args if isinstance(args, tuple) else (args,)
        result = module(*positional, **(kwargs or {}))
        now = {name: vars(owner).get(key) for name, (owner, key) in places.items()}
    for each in dicts:
        for name in [name for name in each if now[name] is not given[name]]:
            if _core.is_tracing() and not _core.is_transforming():
                tracing.current().store(each, name, now[name], f"the buffer {name!r}")
            else:
                each[name] = now[name]
    return result


def _stacked(name: str, tensors: list[Tensor]) -> Tensor:
    if len({tensor.requires_grad for tensor in tensors}) > 1:
        raise ValueError(f"stack_module_state: {name!r} requires grad in only some of the models")
    # Each model's weight keeps the layout that its kernels like.
    order = [0, *(axis + 1 for axis in tensors[0]._order)]
    stack = _core.to_tensor(ops.stack([tensor.detach() for tensor in tensors]), order)
    return stack.requires_grad_(tensors[0].requires_grad)


def stack_module_state(models: Sequence[Module]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Returns the parameters and the buffers of like models by name, each stacked along a new first
    dimension. They are new leaves, for `vmap` of `functional_call`, and an optimizer can take
    them."""
    if not len(models) or not all(isinstance(model, Module) for model in models):
        raise ValueError("stack_module_state takes a list of one or more modules")
    if len({(type(model), model.training) for model in models}) > 1:
        raise ValueError(
            "stack_module_state: the models must be of one class, and all in train() or all in "
            "eval() mode"
        )

    def stacks(states: list[dict[str, Any]]) -> dict[str, Tensor]:
        if any(state.keys() != states[0].keys() for state in states):
            raise ValueError("stack_module_state: the models must have tensors of the same names")
        return {name: _stacked(name, [state[name] for state in states]) for name in states[0]}

    parameters = stacks([dict(model.named_parameters()) for model in models])
    return parameters, stacks([dict(model.named_buffers()) for model in models])


def replace_all_batch_norm_modules_(root: Module) -> Module:
    """Makes each batch normalization in a module keep no running statistics, which the examples of
    a `vmap` could not share, and returns the module."""
    if not isinstance(root, Module):
        raise TypeError(
            f"replace_all_batch_norm_modules_ takes a module, not {type(root).__name__}"
        )
    for module in root.modules():
        if isinstance(module, _BatchNorm) and module.track_running_stats:
            module.running_mean = module.running_var = module.num_batches_tracked = None
            module.track_running_stats = False
    return root
