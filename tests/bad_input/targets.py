"""Everything public that can be called, and how to draw, spoil and make a call of it."""

import importlib
import inspect
import pkgutil
import re
from typing import NamedTuple

import replaygrad as rg

from . import values

# These serve `object` itself, pickle and the like, and take no user's data.
_PLUMBING = values.words("class new init init_subclass subclasshook class_getitem reduce setstate")
_PLUMBING += values.words("enter exit delattr copy deepcopy")
_SKIPPED = {f"__{name}__" for name in _PLUMBING}
_VARIADIC, _KEYWORDS = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
_SMALL = 10_000
# Their defaults make large layers.
_COSTLY = values.words("d_model nhead dim_feedforward num_encoder_layers num_decoder_layers")


class Target(NamedTuple):
    """A function or class, and maybe a method to call on the instance."""

    path: str
    method: str | None = None

    def __str__(self):
        return f"{self.path}.{self.method}" if self.method else self.path

    def parameters(self):
        """Those of the first call, and those of the method."""
        first = values.evaluated(self.path)
        if first is rg.Tensor and self.method:
            found = [[inspect.Parameter("input", 0, annotation="Tensor")]]
        else:
            found = [_parameters(first)]
        if self.method:
            method = getattr(first, self.method)
            is_bound = inspect.ismethod(method) or isinstance(
                inspect.getattr_static(first, self.method), staticmethod
            )
            if self.method.endswith("_") and first is rg.Tensor:
                # An in-place form takes what its plain form takes.
                plain = re.sub(r"^__i|(?<!_)_$", lambda found: found[0][:-1], self.method)
                method = getattr(first, plain, method) if "*" in str(_signature(method)) else method
            found.append(_parameters(method)[0 if is_bound else 1 :])
        return found


def _signature(function):
    try:
        return inspect.signature(function)
    except ValueError:
        return inspect.signature(lambda *args: None)


def _parameters(function):
    return [p for p in _signature(function).parameters.values() if p.kind is not _KEYWORDS]


def _methods(cls):
    for name in dir(cls):
        owner = next((base for base in cls.__mro__ if name in vars(base)), object)
        is_ours = owner.__module__.startswith("replaygrad") or owner is rg._core.TensorBase
        is_ours |= cls is rg.Tensor and name == "__setattr__"
        is_public = name[0] != "_" or (name.endswith("__") and name not in _SKIPPED)
        # What all modules, or all tensors, share is tried on one class of them.
        is_shared = (owner is rg.nn.Module and cls is not rg.nn.Linear and name != "forward") or (
            issubclass(cls, rg.Tensor) and cls is not rg.Tensor
        )
        if is_ours and is_public and not is_shared and callable(getattr(cls, name)):
            yield name


def targets():
    paths = {}
    names = [found.name for found in pkgutil.walk_packages(rg.__path__, "replaygrad.")]
    for module in [
        "replaygrad",
        *(name for name in names if "._" not in name and name != "replaygrad.torch"),
    ]:
        for name in (loaded := importlib.import_module(module)).__all__:
            if callable(thing := getattr(loaded, name)):
                paths.setdefault(thing, f"rg{module.removeprefix('replaygrad')}.{name}")
    found = []
    for thing, path in paths.items():
        found.append(Target(path))
        if inspect.isclass(thing):
            found += [Target(path, method) for method in _methods(thing)]
    return found


class Call(NamedTuple):
    """`arguments` maps a stage and a parameter to the source of its values."""

    target: Target
    arguments: dict
    shape: str
    is_compiled: bool = False

    def sources(self, stage):
        listed, is_named = [], False
        for (own_stage, _), (parameter, sources) in self.arguments.items():
            # Once an argument is left out, no more can be given by position.
            if own_stage == stage and not (is_named and parameter.kind is _VARIADIC):
                is_named |= parameter.kind is parameter.KEYWORD_ONLY
                listed += [f"{parameter.name}={s}" if is_named else s for s in sources]
                is_named |= not sources or parameter.kind is _VARIADIC
        return ", ".join(listed).replace("@", self.shape)

    def __str__(self):
        is_tensor = self.target.path == "rg.Tensor" and self.target.method
        text = f"{'' if is_tensor else self.target.path}({self.sources(0)})"
        if self.target.method:
            text += f".{self.target.method}({self.sources(1)})"
        return text + ("  # compiled" if self.is_compiled else "")

    def _evaluated(self, stage):
        return values.evaluated(f"(lambda *a, **k: (a, k))({self.sources(stage)})")

    def prepared(self):
        """Evaluates the arguments, and returns a function that makes the call."""
        stages = [self._evaluated(stage) for stage in range(2 if self.target.method else 1)]
        return lambda: self._run(stages)

    def _run(self, stages):
        function, (args, kwargs) = values.evaluated(self.target.path), stages[0]
        if self.target.method:
            is_tensor = function is rg.Tensor
            owner = _writable(args[0]) if is_tensor else function(*args, **kwargs)
            if is_tensor and self.is_compiled:
                return rg.compile(_on_copy)(owner, self.target.method, *stages[1])
            function, (args, kwargs) = getattr(owner, self.target.method), stages[1]
            if self.target.method == "load_state_dict" and type(args[0]) is dict:
                args = owner.state_dict() | args[0], *args[1:]

        def run(args, kwargs):
            return _differentiated(function(*args, **kwargs), args)

        return (rg.compile(run) if self.is_compiled else run)(args, kwargs)


def _writable(data):
    tensor = rg.as_tensor(data)
    return tensor.clone() if tensor.requires_grad and tensor.is_leaf else tensor


def _on_copy(tensor, method, args, kwargs):
    return _differentiated(getattr(tensor.clone(), method)(*args, **kwargs), args)


def _tensors(parts):
    return [part for part in parts if rg.is_tensor(part) and part.numel() < _SMALL]


def _differentiated(result, args):
    """Returns the small tensors of a result, after taking two derivatives of one of them."""
    tensors = _tensors(result[:4] if isinstance(result, tuple | list) else [result])
    for tensor in [tensor for tensor in tensors if tensor.requires_grad][:1]:
        total, inputs = tensor.sum(), [x for x in _tensors(args) if x.requires_grad]
        slopes = inputs and rg.autograd.grad(total, inputs, create_graph=True, allow_unused=True)
        sum((slope.square().sum() for slope in _tensors(slopes)), total).backward()
    return [tensor.detach().clone() for tensor in tensors]


def drawn(target, parameters, rng):
    """A call that may well be valid."""
    arguments, share = {}, rng.choice([0, 0.2, 0.5])
    for stage, listed in enumerate(parameters):
        for parameter in listed:
            is_needed = parameter.default is parameter.empty or parameter.name in _COSTLY
            count = rng.choice([0, 1, 1, 2]) if parameter.kind is _VARIADIC else 1
            count *= is_needed or rng.random() < share
            sources = [rng.choice(values.plausible(parameter, target)) for _ in range(count)]
            arguments[stage, parameter.name] = parameter, sources
    return Call(target, arguments, rng.choice(values.SHAPES))


def spoiled(call, rng):
    """The call with one or two bad arguments, eager or compiled."""
    arguments = dict(call.arguments)
    last = [key for key in arguments if key[0] == 1]
    # Constructors are spoiled on the way to the methods that use most of their arguments.
    is_main = call.target.method in ("forward", "step", "log_prob", "sample", "__iter__")
    keys = list(arguments) if is_main or call.target.path == "rg.Tensor" or not last else last
    shares_a_shape = any("@" in text for _, texts in arguments.values() for text in texts)
    count = rng.choice([1, 1, 2])
    if shares_a_shape and rng.random() < 0.25:
        call, count = call._replace(shape=rng.choice(values.BAD_SHAPES)), count - 1
    for key in rng.sample(keys, min(len(keys), count)):
        parameter, sources = arguments[key]
        sources = list(sources) or [rng.choice(values.plausible(parameter))]
        at = rng.randrange(len(sources))
        sources[at] = values.spoiled(sources[at], rng)
        # Training for ever is slow, and not wrong.
        if parameter.name != "epochs" or "**" not in sources[at]:
            arguments[key] = parameter, sources
    return call._replace(arguments=arguments, is_compiled=rng.random() < 0.2)
