"""The rows of the op benchmark, and why some public names have none."""

import dataclasses

from . import (
    composed,
    elementwise,
    exempt,
    factorizations,
    functional,
    moving,
    rarer_functional,
    reducing,
)
from .row import Row

__all__ = ["ROWS", "UNTIMED", "Row"]

ROWS = [*elementwise.ROWS, *reducing.ROWS, *moving.ROWS, *functional.ROWS]
ROWS += [*composed.ROWS, *rarer_functional.ROWS, *factorizations.ROWS]
ROWS = [dataclasses.replace(row, exempt=True) if row.code in exempt.CODES else row for row in ROWS]

# A second name for the very same function needs no entry.
UNTIMED = {
    "a query, which reads no element": """
        device dim dtype element_size finfo grad iinfo is_contiguous is_floating_point is_leaf
        ndim numel requires_grad shape size __dlpack_device__ __hash__ __len__ broadcast_shapes
        is_cpu is_cuda is_meta is_mps is_pinned is_sparse layout stride""",
    "it takes one element": "scalar_tensor item __bool__ __float__ __format__ __index__ __int__",
    "it prints a few elements": "__repr__",
    "part of autograd, not an op": "backward register_hook requires_grad_ retain_grad retains_grad",
    "it returns the tensor itself": "cpu positive __pos__",
    "it only raises": "bfloat16 cuda",
    "an exception": "LinAlgError",
    "it is clone()": "pin_memory",
    "it is to() with a copy": "char half short",
    "an op that is timed, and the write that add_ times": composed.IN_PLACE,
    "interpolate() in one of its modes": "upsample_bilinear upsample_nearest",
    "an alias of clamp_": "clip_",
    "the operator with its operands swapped": """
        __radd__ __rfloordiv__ __rmatmul__ __rmod__ __rmul__ __rpow__ __rsub__ __rtruediv__
        __rlshift__ __rrshift__""",
    "an alias of eq or ne": "__eq__ __ne__",
    "numpy() behind another protocol": "__array__ __dlpack__ __reduce__",
    "detach() and clone() behind the protocols of the copy module": "__copy__ __deepcopy__",
    "PyTorch leaves the memory unwritten, and zeros() is timed": "empty empty_like new new_empty",
}
