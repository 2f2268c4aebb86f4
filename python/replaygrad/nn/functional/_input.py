"""What the layers ask of their input."""

from ..._base.dtypes import float32, float64
from ..._tensors.convert import operand
from ..._tensors.ops.conversion import converted, is_on_gpu
from ..._tensors.tensor import Tensor, TensorLike


def floats(op: str, input: TensorLike, *parameters: Tensor | None) -> Tensor:
    """Returns floating input in the dtype of the first parameter that is there, or in float32 if
    the work is on the GPU."""
    tensor = operand(input)
    if not tensor.is_floating_point():
        raise TypeError(
            f"{op}: the input holds {tensor.dtype} values, but the layer takes floats; convert it "
            "with x.float() or x.astype('float32'), and scale images, as by x / 255"
        )
    kinds = (p.dtype for p in parameters if p is not None and p.is_floating_point())
    kind = next(kinds, tensor.dtype)
    if kind is float64 and any(map(is_on_gpu, (tensor, *parameters))):
        kind = float32
    return tensor if kind is tensor.dtype else converted(input, kind)


def optional(data: TensorLike | None) -> Tensor | None:
    """Returns a tensor, or None for None."""
    return None if data is None else operand(data)


def check_spatial(op: str, tensor: Tensor, dims: int) -> None:
    """Checks for channels and `dims` spatial dimensions, with or without a batch."""
    if tensor.ndim not in (dims + 1, dims + 2) or 0 in tensor._shape[-dims - 1 :]:
        names = "C, L" if dims == 1 else "C, H, W"
        raise ValueError(
            f"{op}: expected an input (N, {names}) or ({names}) where only N may be 0, got "
            f"{tensor._shape}; add a missing dimension with unsqueeze"
        )


def as_images(tensor: Tensor, dims: int) -> Tensor:
    """Views channels and `dims` spatial dimensions as the (N, C, H, W) that the kernels take."""
    shape = tensor._shape
    batch = shape[: -dims - 1] or (1,)
    return tensor._view([*batch, shape[-dims - 1], *(1, *shape[-dims:])[-2:]])


def shaped_like(images: Tensor, original: Tensor, dims: int) -> Tensor:
    """Undoes `as_images` on a new result."""
    shape = (*original._shape[: -dims - 1], images._shape[1], *images._shape[-dims:])
    return (images if shape == images._shape else images._view(shape))._as_result()
