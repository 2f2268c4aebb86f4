"""What a row is, and the kinds of input that it can ask for.

An input is a shape, for normal floats; a list or an array, for those very values; or a function of
a NumPy generator. Floats take the dtype under test and require grad.
"""

import numpy as np


class Row:
    """`function(lib, *tensors)` gives one tensor, where `lib` is `replaygrad` or `torch`.

    A row is not `smooth` if finite differences cannot find its gradient: at a kink, say.
    """

    def __init__(self, name, function, *inputs, smooth=True):
        self.name = name
        self.function = function
        self.inputs = inputs
        self.smooth = smooth

    def arrays(self, dtype, seed=0):
        rng = np.random.default_rng(seed)
        arrays = [np.asarray(_drawn(kind, rng)) for kind in self.inputs]
        return [array.astype(dtype) if array.dtype.kind == "f" else array for array in arrays]


def _drawn(kind, rng):
    if isinstance(kind, tuple):
        return rng.standard_normal(kind)
    return kind(rng) if callable(kind) else kind


def call(name, *args, **kwargs):
    """The library's function `name`, of the row's tensors and then these arguments."""
    return lambda lib, *tensors: getattr(lib, name)(*tensors, *args, **kwargs)


def functional(name, **kwargs):
    """As `call`, for a function of `nn.functional`."""
    return lambda lib, *tensors: getattr(lib.nn.functional, name)(*tensors, **kwargs)


def within(module, name, *args, **kwargs):
    """As `call`, for a function of a module such as `linalg`."""
    return lambda lib, *tensors: getattr(getattr(lib, module), name)(*tensors, *args, **kwargs)


def flattened(function):
    """A function that gives several tensors, as one that gives all of their elements."""

    def joined(lib, *tensors):
        parts = function(lib, *tensors)
        return lib.cat([part.flatten().to(parts[0].dtype) for part in parts])

    return joined


def positive(*shape):
    return lambda rng: rng.uniform(0.5, 2, shape)


def labels(count, *shape):
    return lambda rng: rng.integers(count, size=shape)


def mask(*shape):
    return lambda rng: rng.random(shape) < 0.5
