"""The fixed names by which pickles refer to what has no other public name. They are not an API.

A name here is never removed or changed. When its definition moves, its row follows.
"""

from ._base import lazy as _lazy

__all__: list[str] = []

_lazy.defer(
    __name__,
    {
        "_base.dtypes": ["resolve_dtype"],
        "_base.handles": ["TensorHandle"],
        "_base.watched": ["WatchedDict"],
        "_compile.compiled": ["Compiled", "CompiledModule", "Stats"],
        "_tensors.ops.ordering": ["Selection"],
        "_tensors.tensor": ["restore_tensor"],
        "_training.fit.history": ["History"],
        "_training.profile": ["Instruction", "Timing"],
        "_training.reports.gradients": ["GradientReport", "LayerGradient"],
        "_training.reports.summary": ["Layer", "Summary"],
        "nn._hooks": ["Hook", "RemovableHandle"],
        "nn._modules.module": ["IncompatibleKeys"],
        "optim._groups": ["ParamGroup", "States"],
        "utils.data._batches": ["Batches"],
        "utils.data._collation": ["default_convert"],
    },
)
