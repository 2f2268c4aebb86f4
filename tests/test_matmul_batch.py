"""`matmul_batch` is `matmul` of each pair, and a transposed factor is read where it lies."""

import subprocess
import sys

import numpy as np
import pytest

import replaygrad as rg

SHAPES = [
    ((6, 256), (256, 6)),
    ((5,), (5,)),
    ((3, 4), (4,)),
    ((4,), (2, 4, 3)),
    ((2, 3, 4), (4, 5)),
    ((2, 1, 3, 4), (5, 4, 2)),
    ((2, 0), (0, 3)),
    ((0, 3), (3, 2)),
    *[((30, 200), (200, 70))] * 8,
    ((260, 250), (250, 270)),
]
both_modes = pytest.mark.parametrize("mode", [lambda f: f, rg.compile], ids=["eager", "compiled"])


def arrays(dtype):
    rng = np.random.default_rng(0)
    return [rng.uniform(-1, 1, shape).astype(dtype) for pair in SHAPES for shape in pair]


def paired(factors):
    return list(zip(factors[::2], factors[1::2], strict=True))


@both_modes
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-12)])
def test_products_match_numpy(mode, dtype, tolerance):
    factors = arrays(dtype)
    products = mode(lambda *given: rg.matmul_batch(paired(given)))(*factors)
    assert type(products) is list
    for product, (a, b) in zip(products, paired(factors), strict=True):
        found, expected = product.numpy(), a @ b
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(found, expected, atol=tolerance)


def test_products_have_the_bits_of_separate_calls():
    pairs = paired([rg.tensor(factor) for factor in arrays("float32")])
    for product, (a, b) in zip(rg.matmul_batch(iter(pairs)), pairs, strict=True):
        assert rg.equal(product, a @ b)


def test_each_pair_has_its_own_dtype_and_keeps_its_place():
    doubles = np.array([0.1, 0.2])
    pairs = [
        ([2**40 + 1, 3], [2**20 + 1, 5]),
        (rg.ones(2), [1, 2]),
        [[1, 2], [3, 4]],
        ([0.1, 0.3], doubles),
    ]
    products = rg.matmul_batch(pairs)
    assert [p.dtype for p in products] == [rg.int64, rg.float32, rg.int64, rg.float64]
    exact = (2**40 + 1) * (2**20 + 1) + 15
    assert [p.item() for p in products] == [exact, 3.0, 11, pytest.approx(0.07, abs=1e-15)]
    assert rg.matmul_batch([]) == []


@both_modes
def test_gradients_add_up_over_the_pairs(mode):
    rng = np.random.default_rng(1)
    x, w, v = rng.normal(size=(3, 4)), rng.normal(size=(5, 4)), rng.normal(size=4)
    leaves = [rg.tensor(array, requires_grad=True) for array in (x, w, v)]

    def gradients():
        a, b, c = leaves
        first, second, _unused = rg.matmul_batch([(a, b.T), (a, c), (b, c)])
        return rg.autograd.grad((first.square().sum() + second.square().sum()) / 2, leaves)

    expected = [x @ w.T @ w + np.outer(x @ v, v), w @ x.T @ x, x.T @ x @ v]
    for got, want in zip(mode(gradients)(), expected, strict=True):
        np.testing.assert_allclose(got.numpy(), want, rtol=1e-12)


def test_backward_notices_a_factor_that_was_written():
    a, b = rg.ones(2, 2, requires_grad=True), rg.ones(2, 2)
    (product,) = rg.matmul_batch([(a, b)])
    b.add_(1)
    with pytest.raises(RuntimeError, match="in-place"):
        product.sum().backward()


BAD = {
    "number": (lambda x: 3, TypeError, "list of pairs"),
    "bare-pair": (lambda x: (x, x), TypeError, "item 0 has the type Tensor"),
    "triple": (lambda x: [(x, x.T), (x, x, x)], TypeError, "item 1 has the type tuple of 3"),
    "depths": (lambda x: [(x, x.T), (x, x)], ValueError, r"\(2, 3\) and \(2, 3\)"),
    "stacks": (lambda x: [(x.expand(4, 2, 3), x.T.expand(5, 3, 2))], ValueError, "broadcast"),
    "scalar": (lambda x: [(x, 2.0)], ValueError, "cannot multiply"),
    "dtypes": (lambda x: [(x, x.T.double())], TypeError, "one dtype"),
}


@both_modes
@pytest.mark.parametrize("name", BAD)
def test_bad_pairs_are_refused(mode, name):
    pairs, error, message = BAD[name]
    with pytest.raises(error, match=message):
        mode(lambda x: rg.matmul_batch(pairs(x)))(rg.ones(2, 3))


# In a new process the pool starts empty, so what is idle at the end is all that was ever used.
POOL_USE = """
import numpy as np, replaygrad as rg
b = rg.from_numpy(np.ones((4096, 1024), "f4"))
for product in (lambda a, b: a @ b.T, lambda a, b: rg.matmul_batch([(a, b.T)])[0]):
    for rows in (1, 6, 64):
        assert product(rg.ones(rows, 1024), b)[0, 0].item() == 1024
        compiled = rg.compile(product)
        assert compiled(rg.ones(rows, 1024), b)[0, 0].item() == 1024
        print(compiled.stats().arena_bytes)
print(rg._core.pool_stats()[2])
b.T.contiguous()
print(rg._core.pool_stats()[2])
"""


def test_a_transposed_factor_is_not_copied():
    output = subprocess.check_output([sys.executable, "-c", POOL_USE], text=True)
    *arenas, after_products, after_a_copy = map(int, output.split())
    assert max(*arenas, after_products) < 4 * 4096 * 1024 / 2
    assert after_a_copy >= 4 * 4096 * 1024, "the pool would have shown a copy"


def test_an_error_names_its_pair():
    a, counts = rg.ones(3, 4), rg.ones(2, 2, dtype=rg.int64)
    with pytest.raises(ValueError, match=r"pair 2: .* shapes \(3, 4\) and \(3, 4\)"):
        rg.matmul_batch([(counts, counts), (a, a.T), (a, a)])
