"""The solver "lbfgs": SciPy's minimiser on a compiled loss and gradient."""

from typing import Any

import numpy as np
from scipy.optimize import minimize

from .._compile.compiled import Compiled
from ._network import Array, Network, Samples


def minimised(network: Network, samples: Samples, options: dict[str, float]) -> Any:
    """Leaves the best parameters in the network, and returns SciPy's result."""
    start = network.snapshot()
    ends = np.cumsum([values.size for values in start])[:-1]
    gradients = Compiled(network.gradients)

    def load(point: Array) -> list[Array]:
        pieces = zip(np.split(point.astype(samples.y.dtype), ends), start, strict=True)
        parameters = [piece.reshape(like.shape) for piece, like in pieces]
        network.load(parameters)
        return parameters

    def evaluate(point: Array) -> tuple[float, Array]:
        parameters = load(point)
        x = network.first_product(samples.x) if samples.is_sparse else samples.x
        loss, found, decay = gradients(x, samples.y, samples.weights, samples.is_sparse)
        slopes = [slope.numpy() for slope in found]
        if samples.is_sparse:
            slopes[0] = samples.x.T @ slopes[0]
        for place in range(0, len(slopes), 2):
            slopes[place] = slopes[place] + float(decay) * parameters[place]
        return float(loss), _joined(slopes)

    result = minimize(evaluate, _joined(start), method="L-BFGS-B", jac=True, options=options)
    load(result.x)
    return result


def _joined(arrays: list[Array]) -> Array:
    return np.concatenate([array.ravel() for array in arrays], dtype=np.float64)
