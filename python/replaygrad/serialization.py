"""The classes that `load` may make, and the fixed names by which pickles refer to what has no other
public name.

Those names are not an API. None is ever removed or changed: when its definition moves, its row
follows.
"""

import typing as _typing

from ._base import lazy as _lazy

if _typing.TYPE_CHECKING:
    from ._checkpoint.allowed import add_safe_globals, safe_globals

__all__ = ["add_safe_globals", "safe_globals"]

_lazy.defer(
    __name__,
    {
        "_base.dtypes": ["resolve_dtype"],
        "_base.handles": ["TensorHandle"],
        "_base.watched": ["WatchedDict"],
        "_checkpoint.allowed": ["add_safe_globals", "safe_globals"],
        "_compile.compiled": ["Compiled", "CompiledModule", "Stats"],
        "_tensors.ops.exponents": ["FloatParts"],
        "_tensors.ops.histograms": ["Histogram"],
        "_tensors.ops.least_squares": ["LeastSquares"],
        "_tensors.ops.matrix_functions": ["SingularColumns", "TriangularSolution"],
        "_tensors.ops.ordering": ["Selection"],
        "_tensors.ops.solving": [
            "CheckedCholesky",
            "CheckedInverse",
            "CheckedSolution",
            "LogDeterminant",
        ],
        "_tensors.ops.spectra": ["Eigenpairs", "QR", "SVD"],
        "_tensors.ops.statistics": ["Extremes"],
        "_tensors.tensor": ["restore_tensor"],
        "_training.fit.history": ["History"],
        "_training.profile": ["Instruction", "Timing"],
        "_training.reports.gradients": ["GradientReport", "LayerGradient"],
        "_training.reports.summary": ["Layer", "Summary"],
        "nn._hooks": ["Hook", "RemovableHandle"],
        "nn._modules.module": ["IncompatibleKeys"],
        "nn.utils._norm_hooks": ["SpectralNorm", "WeightNorm"],
        "optim._groups": ["ParamGroup", "States"],
        "utils.data._batches": ["Batches"],
        "utils.data._collation": ["default_convert"],
    },
)
