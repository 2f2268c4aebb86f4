"""The kernels that plans use, against the same functions in float64 on the CPU."""

import numpy as np
import pytest

import replaygrad as rg
from replaygrad.nn import functional as F


def assert_as_in_float64(function, *shapes, seed=0):
    """Compares the result and all gradients, and returns the compiled function."""
    rng = np.random.default_rng(seed)
    arrays = [rng.standard_normal(shape).astype(np.float32) for shape in shapes]

    def with_gradients(*inputs):
        result = function(*inputs)
        weights = rg.arange(result.numel(), device=result.device).reshape(result.shape) % 7 - 2
        return result, *rg.autograd.grad((result * weights).sum(), inputs)

    rg.manual_seed(seed)
    expected = with_gradients(*(rg.tensor(a).double().requires_grad_() for a in arrays))
    inputs = [rg.tensor(a, device="gpu", requires_grad=True) for a in arrays]
    compiled = rg.compile(with_gradients)

    def call():
        rg.manual_seed(seed)
        return [x.detach().numpy() for x in compiled(*inputs)]

    # The first call runs each pass alone, and the second links those that are independent.
    apart, linked = call(), call()
    for first, second, exact in zip(apart, linked, expected, strict=True):
        exact = exact.detach().numpy()
        np.testing.assert_allclose(first, exact, rtol=0, atol=2e-5 * np.abs(exact).max())
        np.testing.assert_array_equal(second, first)
    return compiled


def kinds_of(compiled):
    return " ".join(compiled.stats().instructions)


def causal(query, key, value):
    return F.scaled_dot_product_attention(query, key, value, is_causal=True)


def masked(query, key, value):
    # The first query sees no key.
    seen = np.arange(query.shape[-2])[:, None] > np.arange(key.shape[-2]) % 4
    return F.scaled_dot_product_attention(query, key, value, seen, scale=0.3)


def by_heads(*packed):
    return F.scaled_dot_product_attention(*(x.transpose(1, 2) for x in packed))


def with_dropout(query, key, value):
    seen = np.arange(query.shape[-2])[:, None] > np.arange(key.shape[-2]) % 4
    return F.scaled_dot_product_attention(query, key, value, seen, dropout_p=0.3)


def with_dropout_of_values_alone(value):
    return F.scaled_dot_product_attention(value.detach(), value.detach(), value, dropout_p=0.5)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (F.scaled_dot_product_attention, [(2, 3, 5), (2, 7, 5), (2, 7, 3)]),
        (causal, [(2, 2, 33, 16)] * 3),
        (masked, [(3, 20, 12), (3, 37, 12), (3, 37, 9)]),
        (by_heads, [(2, 24, 3, 16)] * 3),
        (with_dropout, [(3, 20, 12), (3, 37, 12), (3, 37, 9)]),
        (with_dropout_of_values_alone, [(2, 5, 3)]),
    ],
)
def test_attention(function, shapes):
    counts = assert_as_in_float64(function, *shapes).stats().instructions
    assert (counts["attention"], counts["attention_backward"]) == (1, 1)


def test_attention_with_dropout_has_the_cpus_second_derivative():
    def curvature(device):
        rg.manual_seed(0)
        x = rg.randn(2, 5, 3).to(device).requires_grad_()
        y = F.scaled_dot_product_attention(x, x, x, dropout_p=0.4)
        (slope,) = rg.autograd.grad(y.square().sum(), x, create_graph=True)
        return rg.autograd.grad(slope.square().sum(), x)[0].numpy()

    expected = curvature("cpu")
    np.testing.assert_allclose(curvature("gpu"), expected, atol=2e-5 * np.abs(expected).max())


def test_attention_reads_a_slice_of_a_cache_past_the_binding_limit():
    if (words := rg.gpu.info().limits.binding_bytes // 4) > 1 << 26:
        pytest.skip("this adapter's limit takes too much memory to reach")
    query, key = rg.randn(3, 1, 8), rg.randn(3, 5, 8)
    cached = rg.zeros(3, words // 2, device="gpu")[:, :40].view(3, 5, 8).copy_(key)
    found = F.scaled_dot_product_attention(query.to("gpu"), cached, cached)
    expected = F.scaled_dot_product_attention(query, key, key)
    np.testing.assert_allclose(found.numpy(), expected.numpy(), atol=1e-5)


def test_the_scores_of_all_layers_are_not_alive_at_once():
    @rg.compile
    def gradient(x):
        y = x
        for _ in range(8):
            y = F.scaled_dot_product_attention(y, y, y)
        return rg.autograd.grad(y.sum(), x)

    gradient(rg.randn(1, 256, 4, device="gpu", requires_grad=True))
    assert gradient.stats().arena_bytes < 5 * (4 * 256 * 256)


def test_layer_norm_keeps_its_digits_far_from_zero():
    x = rg.randn(6, 40) + 10_000
    expected = F.layer_norm(x.double(), (40,)).numpy()
    np.testing.assert_allclose(F.layer_norm(x.to("gpu"), (40,)).numpy(), expected, atol=1e-5)


def batch_norm(x, *affine):
    return F.batch_norm(x, None, None, *affine, training=True)


NORMS = {
    "layer": (lambda x, w, b: F.layer_norm(x + 5, (70,), w, b), [(3, 5, 70), (70,), (70,)]),
    "transposed": (lambda x: F.layer_norm(x.T, (40,)), [(40, 50)]),
    "long rows": (lambda x: F.layer_norm(x, (20_000,)), [(2, 20_000)]),
    "rms": (lambda x, w: F.rms_norm(x, (4, 6), w, 1e-5), [(5, 4, 6), (4, 6)]),
    "group": (lambda x, w, b: F.group_norm(x, 2, w, b), [(3, 4, 5, 5), (4,), (4,)]),
    "group, channels last": (lambda x: F.group_norm(x.permute(0, 3, 1, 2), 3), [(2, 5, 4, 24)]),
    "group of vectors": (lambda x, w: F.group_norm(x, 2, w), [(5, 12), (12,)]),
    "instance": (lambda x, w: F.instance_norm(x, weight=w), [(3, 4, 30), (4,)]),
    "batch": (batch_norm, [(4, 6, 9, 9), (6,), (6,)]),
    "batch of vectors": (batch_norm, [(900, 40)]),
    "batch with a bias": (lambda x, b: batch_norm(x, None, b), [(7, 3, 5), (3,)]),
}


@pytest.mark.parametrize(("function", "shapes"), NORMS.values(), ids=NORMS)
def test_norms(function, shapes):
    kinds = kinds_of(assert_as_in_float64(function, *shapes))
    assert "standardize" in kinds or "_norm" in kinds


def read_twice(x, w):
    product = x @ w
    return rg.cat([product.tanh(), product])


CHAINED = {
    "gelu": (lambda x, w, b: F.gelu(F.linear(x, w, b)), [(3, 11, 20), (24, 20), (24,)]),
    "few columns": (lambda x, w: (x @ w).sigmoid() * x[:, :3], [(40, 9), (9, 3)]),
    "two products": (lambda x, v, w: F.silu(x @ v) * (x @ w), [(20, 12), (12, 17), (12, 17)]),
    "read twice": (read_twice, [(18, 10), (10, 19)]),
    "reshaped": (lambda x, w: (x @ w).reshape(4, 5, 12).sin() * w[0], [(20, 12), (12, 12)]),
    "in parts": (lambda x, w: (x @ w / 50).tanh(), [(12, 3000), (3000, 10)]),
}


@pytest.mark.parametrize(("function", "shapes"), CHAINED.values(), ids=CHAINED)
def test_a_product_goes_on_through_elementwise_ops(function, shapes):
    assert " then " in assert_as_in_float64(function, *shapes).explain()


@pytest.mark.parametrize(
    ("options", "filters"),
    [
        ({"stride": 2, "padding": 1}, (12, 8, 3, 3)),
        ({"stride": (3, 2), "dilation": 2, "groups": 2}, (8, 4, 2, 3)),
        ({"stride": 2}, (16, 8, 1, 1)),
        ({"stride": 2, "padding": 2, "groups": 8}, (8, 1, 5, 5)),
    ],
)
def test_convolutions(options, filters):
    assert_as_in_float64(lambda x, w: F.conv2d(x, w, **options), (3, 8, 19, 22), filters)


def test_the_gradient_of_an_embedding_sums_repeated_rows():
    tokens = np.random.default_rng(0).zipf(1.5, 700) % 50
    assert_as_in_float64(lambda table: F.embedding(tokens, table), (50, 12))


@pytest.mark.parametrize("seed", range(8))
def test_linked_passes_keep_the_order_that_a_random_graph_needs(seed):
    def shifted(a, b):
        a = a.clone()
        a[3:7] = b[:4]
        return a

    steps = [
        lambda a, b: (a @ b / 4).tanh(),
        lambda a, b: a.softmax(0) + b,
        lambda a, b: a.T * b.mean(1),
        lambda a, b: rg.cat([a[:5], b[5:]]),
        lambda a, b: F.layer_norm(a + b, (12,)),
        lambda a, b: a.cumsum(1) / 4 - b,
        shifted,
    ]

    def graph(*inputs):
        rng, values = np.random.default_rng(seed), list(inputs)
        for _ in range(8):
            step, a, b = rng.integers([len(steps), len(values), len(values)])
            values.append(steps[step](values[a], values[b]))
        return rg.stack(values)

    assert_as_in_float64(graph, *[(12, 12)] * 3, seed=seed)
