"""Runs a row under the function transforms, and in the plain loops that those must equal."""

import numpy as np

import replaygrad as rg

from .check import leaves, objective, weighted_sum

EXAMPLES = 3


def batches(row, mapped, dtype="float64"):
    """The row's inputs, with a first dimension of examples for those that are `mapped`."""
    drawn = [row.arrays(dtype, seed) for seed in range(EXAMPLES)]
    return [
        np.stack(examples) if is_mapped else examples[0]
        for examples, is_mapped in zip(zip(*drawn, strict=True), mapped, strict=True)
    ]


def looped(function, in_dims):
    """What `vmap` means."""

    def run(*tensors):
        pairs = list(zip(tensors, in_dims, strict=True))
        each = [
            function(*[x if dim is None else x[i] for x, dim in pairs]) for i in range(EXAMPLES)
        ]
        return tuple(rg.stack(parts) for parts in zip(*each, strict=True))

    return run


def vectorized(function, in_dims):
    # A row that builds a module seeds it first, so the loop draws the same for each example too.
    return rg.vmap(function, in_dims, randomness="same")


def mapped_derivatives(mapper, row, in_dims, *tensors):
    """The row's value for each example, the gradient of each example's objective, and the gradient
    of all of that, which is a sum over the examples for an input that they share."""
    floats = tuple(i for i, tensor in enumerate(tensors) if tensor.requires_grad)

    def of_example(*given):
        value = row.function(rg, *given)
        if not (floats and value.is_floating_point()):
            return (value,)
        gradient = rg.func.grad(lambda *own: objective(rg, row.function(rg, *own)), floats)
        return value, *gradient(*given)

    outputs = mapper(of_example, in_dims)(*tensors)
    results = {f"output {i}": output.detach() for i, output in enumerate(outputs)}
    total = sum(weighted_sum(rg, output) for output in outputs if output.requires_grad)
    if isinstance(total, rg.Tensor):
        grads = rg.autograd.grad(total, [tensors[i] for i in floats], materialize_grads=True)
        results |= {f"gradient {i}": grad for i, grad in zip(floats, grads, strict=True)}
    return results


def run_mapped(mapper, row, mapped, compiled=False, dtype="float64", device="cpu"):
    in_dims = tuple(0 if is_mapped else None for is_mapped in mapped)

    def run(*tensors):
        return mapped_derivatives(mapper, row, in_dims, *tensors)

    tensors = leaves(rg, batches(row, mapped, dtype), device)
    return {k: v.numpy() for k, v in (rg.compile(run) if compiled else run)(*tensors).items()}
