"""`einsum`, and the layers that are built on it, take no detour through a large tensor."""

import string

import numpy as np
import pytest

import replaygrad as rg
from replaygrad.nn import functional as F

# A square of this side fits no machine's memory.
HUGE = 1 << 20


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape)


@pytest.mark.parametrize("mode", [lambda f: f, rg.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    "equation",
    ["Ik,Jk,J->I", "I,J,J,I->", "Ia,Jb,Kc,Ld,I,J,K,L,ab,cd->", "I,J,K,L,M,M,L,K,J,I->"],
)
def test_operands_are_multiplied_in_an_order_that_fits_memory(equation, mode):
    texts = equation.partition("->")[0].split(",")
    arrays = [normal(*(HUGE if x.isupper() else 2 for x in text)) for text in texts]
    found = mode(lambda *tensors: rg.einsum(equation, *tensors))(*map(rg.tensor, arrays))
    expected = np.einsum(equation, *arrays, optimize="greedy")
    np.testing.assert_allclose(found.numpy(), expected, 1e-8, 1e-8)


@pytest.mark.parametrize("count", range(3, 12))
def test_every_order_gives_the_plain_sum(count):
    rng = np.random.default_rng(count)
    sizes = dict(zip(string.ascii_lowercase, rng.integers(1, 4, 7), strict=False))
    for _ in range(5):
        texts = ["".join(rng.choice([*sizes], rng.integers(4))) for _ in range(count)]
        used = sorted({*"".join(texts)})
        equation = f"{','.join(texts)}->{''.join(rng.permutation(used)[:2])}"
        arrays = [np.asarray(rng.standard_normal([sizes[x] for x in text])) for text in texts]
        expected = np.einsum(equation, *arrays)
        np.testing.assert_allclose(rg.einsum(equation, *arrays).numpy(), expected, 1e-10, 1e-12)


@pytest.mark.parametrize(
    ("shapes", "dim"),
    [
        ([(5, 1, 4), (1, 6, 4)], 2),
        ([(5, 1, 4), (6, 4)], -1),
        ([(3, 4, 1), (3, 4, 2)], 1),
        ([(5, 1), (5, 4)], 1),
        ([(4,), (3, 4)], 0),
    ],
)
def test_cosines_of_inputs_that_broadcast(shapes, dim):
    arrays = [normal(*shape) for shape in shapes]
    a, b = np.broadcast_arrays(*arrays)
    expected = (a * b).sum(dim) / np.linalg.norm(a, axis=dim) / np.linalg.norm(b, axis=dim)
    np.testing.assert_allclose(F.cosine_similarity(*arrays, dim).numpy(), expected, 1e-12)


@pytest.mark.parametrize("sizes", [(3, 600, 520), (300, 3, 310), (40, 50, 30), (2, 0, 3)])
def test_bilinear_and_its_gradients_in_slices(sizes):
    arrays, grad = [normal(4, sizes[1]), normal(4, sizes[2]), normal(*sizes)], normal(4, sizes[0])
    tensors = [rg.tensor(array, requires_grad=True) for array in arrays]
    result = F.bilinear(*tensors)
    result.backward(rg.tensor(grad))
    a, b, weight = arrays
    expected = [
        np.einsum("bi,bj,oij->bo", a, b, weight),
        np.einsum("bo,bj,oij->bi", grad, b, weight),
        np.einsum("bo,bi,oij->bj", grad, a, weight),
        np.einsum("bo,bi,bj->oij", grad, a, b),
    ]
    for found, wanted in zip([result.detach(), *(t.grad for t in tensors)], expected, strict=True):
        np.testing.assert_allclose(found.numpy(), wanted, 1e-9, 1e-9)
