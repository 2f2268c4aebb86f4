"""Filling parameters with initial values. No function here is tracked by autograd."""

import math

import numpy as np

from .._base.dtypes import float64
from .._base.foreign.pytorch import refuse_pytorch
from .._base.shapes import integer, plain
from .._tensors import ops
from .._tensors.generators import Generator
from .._tensors.tensor import Tensor
from ..autograd import no_grad

__all__ = [
    "calculate_gain",
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "sparse_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_LINEAR = ("linear", *(f"conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3)))
_GAINS = {
    **dict.fromkeys(_LINEAR, 1.0),
    "sigmoid": 1.0,
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 3 / 4,
}


def _filled(op: str, tensor: Tensor) -> Tensor:
    if not isinstance(tensor, Tensor):
        refuse_pytorch(op, tensor)
        raise TypeError(
            f"{op} fills a tensor in place, not a {type(tensor).__name__}; pass one such as "
            "layer.weight"
        )
    return tensor


@no_grad()
def uniform_(
    tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Fills the tensor with numbers uniform in [a, b)."""
    return _filled("uniform_", tensor).uniform_(a, b, generator=generator)


@no_grad()
def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Fills the tensor with normal numbers."""
    return _filled("normal_", tensor).normal_(mean, std, generator=generator)


@no_grad()
def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fills the tensor with `val`."""
    return _filled("constant_", tensor).fill_(val)


def zeros_(tensor: Tensor) -> Tensor:
    """Fills the tensor with zeros."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Fills the tensor with ones."""
    return constant_(tensor, 1)


def _check_rank(op: str, tensor: Tensor, least: int, most: float = math.inf) -> None:
    if not least <= _filled(op, tensor).ndim <= most:
        wanted = f"{least}" if least == most else f"at least {least}"
        raise ValueError(
            f"{op} takes a weight of {wanted} dimensions, not shape {tensor._shape}; fill a bias "
            "with zeros_ or uniform_"
        )


@no_grad()
def eye_(tensor: Tensor) -> Tensor:
    """Fills a matrix with ones on the diagonal, and zeros elsewhere."""
    _check_rank("eye_", tensor, 2, 2)
    return tensor.copy_(ops.eye(*tensor._shape, device=tensor.device))


@no_grad()
def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Fills a convolution's weight, (out, in, ...), so that it passes its input on."""
    _check_rank("dirac_", tensor, 3)
    outputs, inputs, *kernel = tensor._shape
    if outputs % integer("dirac_", "groups", groups, 1):
        raise ValueError(f"dirac_: groups={groups} must divide the {outputs} output channels")
    centre = (..., *(size // 2 for size in kernel))
    tensor.zero_()[centre] = ops.eye(outputs // groups, inputs).repeat(groups, 1)
    return tensor


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """Returns the factor on a weight's std that makes up for the activation after it.

    `param` is the negative slope of "leaky_relu".
    """
    if nonlinearity == "leaky_relu":
        return math.sqrt(2) / math.hypot(1, 0.01 if param is None else param)
    if nonlinearity not in _GAINS:
        raise ValueError(
            f"calculate_gain: {nonlinearity!r} is not one of {[*_GAINS, 'leaky_relu']}"
        )
    return _GAINS[nonlinearity]


def _fans(op: str, tensor: Tensor) -> dict[str, int]:
    _check_rank(op, tensor, 2)
    outputs, inputs, *kernel = tensor._shape
    # An empty weight has nothing to fill, and any fan will do for it.
    taps = math.prod(kernel)
    return {"fan_in": max(inputs * taps, 1), "fan_out": max(outputs * taps, 1)}


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    """Private in PyTorch, but many layers of one's own call it to draw their bias."""
    fans = _fans("_calculate_fan_in_and_fan_out", tensor)
    return fans["fan_in"], fans["fan_out"]


def _xavier_std(op: str, tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_fans(op, tensor).values()))


def _kaiming_std(op: str, tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    fan = _fans(op, tensor).get(str(mode).lower())
    if fan is None:
        raise ValueError(f"{op}: mode must be 'fan_in' or 'fan_out', not {mode!r}")
    return calculate_gain(nonlinearity, a) / math.sqrt(fan)


def xavier_uniform_(
    tensor: Tensor, gain: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Fills a weight (out, in, ...) uniformly, with variance `2 * gain² / (fan_in + fan_out)`."""
    bound = math.sqrt(3) * _xavier_std("xavier_uniform_", tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """As `xavier_uniform_`, with normal numbers."""
    return normal_(tensor, 0, _xavier_std("xavier_normal_", tensor, gain), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Fills a weight (out, in, ...) uniformly, with variance `gain² / fan`.

    `mode` is "fan_in" or "fan_out", and the gain is `calculate_gain(nonlinearity, a)`.
    """
    bound = math.sqrt(3) * _kaiming_std("kaiming_uniform_", tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """As `kaiming_uniform_`, with normal numbers."""
    std = _kaiming_std("kaiming_normal_", tensor, a, mode, nonlinearity)
    return normal_(tensor, 0, std, generator)


@no_grad()
def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """Fills a weight, seen as (out, the rest), with `gain` times a random orthogonal matrix."""
    _check_rank("orthogonal_", tensor, 2)
    shape = len(tensor), math.prod(tensor._shape[1:])
    q, r = np.linalg.qr(
        ops.randn(max(shape), min(shape), dtype=float64, generator=generator).numpy()
    )
    # Undoing the factorisation's choice of signs makes every orthogonal matrix equally likely.
    q *= np.where(np.diagonal(r) < 0, -1, 1) * float(gain)
    return tensor.copy_((q if q.shape == shape else q.T).reshape(tensor._shape))


@no_grad()
def sparse_(
    tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None
) -> Tensor:
    """Fills a matrix with normal numbers, and zeroes the share `sparsity` of each column."""
    _check_rank("sparse_", tensor, 2, 2)
    if not 0 <= sparsity <= 1:
        raise ValueError(f"sparse_: sparsity must be a share from 0 to 1, not {sparsity}")
    ranks = ops.rand(tensor._shape, device=tensor.device, generator=generator).argsort(0)
    is_zero = ranks < math.ceil(sparsity * len(tensor))
    return tensor.copy_(ops.where(is_zero, 0, normal_(tensor, 0, std, generator)))


def _normal_between(low: float, high: float, count: int, generator: Generator | None) -> Tensor:
    """Tries `count` times for a standard normal number in [low, high]; returns the successes."""
    if low <= -1 and high >= 1:
        tries = ops.randn(count, dtype=float64, generator=generator)
        return tries[(tries >= low) & (tries <= high)]
    # Few normal numbers would land in the interval. So thin out uniform ones by the density,
    # within the reach in which that stays above e⁻³² of its peak.
    peak = min(max(0, low), high)
    reach = math.hypot(peak, 8)
    low, high = max(low, -reach), min(high, reach)
    shares, uniforms = ops.rand(2, count, dtype=float64, generator=generator)
    tries = shares * (high - low) + low
    return tries[uniforms < ((peak - tries) * (peak + tries) / 2).exp()]


@no_grad()
def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Fills the tensor with normal numbers that lie in [a, b]. The bounds are not in units of
    `std`."""
    mean, std, a, b = map(plain, (mean, std, a, b))
    if not (0 < std < math.inf and a <= b and abs(min(max(mean, a), b) - mean) < 1e6 * std):
        raise ValueError(
            f"trunc_normal_: mean {mean} and std {std} give no numbers in [{a}, {b}]; std must be "
            "positive, and a at most b"
        )
    low, high, count = (a - mean) / std, (b - mean) / std, _filled("trunc_normal_", tensor).numel()
    found = [_normal_between(low, high, count, generator)]
    while sum(map(len, found)) < count:
        found.append(_normal_between(low, high, count, generator))
    return tensor.copy_((ops.cat(found)[:count] * std + mean).clamp(a, b).reshape(tensor._shape))


# The older spellings, which fill in place too.
constant, dirac, eye, normal, uniform = constant_, dirac_, eye_, normal_, uniform_
kaiming_normal, kaiming_uniform = kaiming_normal_, kaiming_uniform_
xavier_normal, xavier_uniform = xavier_normal_, xavier_uniform_
orthogonal, sparse = orthogonal_, sparse_
__all__ += ["constant", "dirac", "eye", "kaiming_normal", "kaiming_uniform", "normal"]
__all__ += ["orthogonal", "sparse", "uniform", "xavier_normal", "xavier_uniform"]
