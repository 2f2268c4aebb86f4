"""Gradients with respect to views and results, and after writes that autograd does not track."""

import numpy as np
import pytest

import replaygrad as rg
from replaygrad import autograd, nn

modes = pytest.mark.parametrize("wrap", [lambda f: f, rg.compile], ids=["eager", "compiled"])

LAYERS = {
    "Embedding": lambda: nn.Embedding(5, 3)(rg.tensor([[0, 4], [1, 1]])),
    "LSTM": lambda: nn.LSTM(3, 3, batch_first=True)(rg.randn(2, 2, 3))[0],
    "Conv1d": lambda: nn.Conv1d(2, 2, 2)(rg.randn(2, 2, 4)),
    "MaxPool1d": lambda: nn.MaxPool1d(2)(rg.randn(2, 2, 6, requires_grad=True)),
    "view of a view": lambda: rg.randn(3, 4, 3, requires_grad=True)[1:].transpose(0, 1)[::2],
}


@pytest.mark.parametrize("name", LAYERS)
@modes
def test_a_gradient_has_the_paths_through_views(name, wrap):
    def gradient(x):
        return autograd.grad((x[0] * 2).sum() + (x[:, 1:][..., 0] * 3).sum() + x.sum(), x)[0]

    expected = np.ones((2, 2, 3))
    expected[0] += 2
    expected[:, 1:, 0] += 3
    np.testing.assert_array_equal(wrap(gradient)(LAYERS[name]()), expected)


@modes
def test_second_derivatives_with_respect_to_columns_of_one_leaf(wrap):
    def laplacian(points):
        points = points.detach().requires_grad_()
        x, y = points[:, :1], points[:, 1:]
        u = x[:, 0] ** 3 * y.reshape(-1) ** 2
        firsts = autograd.grad(u.sum(), (x, y), create_graph=True)
        pairs = zip(firsts, (x, y), strict=True)
        return sum(autograd.grad(d.sum(), it, retain_graph=True)[0] for d, it in pairs)[:, 0]

    x, y = points = np.array([[1.0, 2.0, -3.0], [0.5, -1.0, 2.0]])
    np.testing.assert_allclose(wrap(laplacian)(rg.tensor(points.T)), 6 * x * y**2 + 2 * x**3)


@modes
def test_a_row_at_a_traced_index_leads_to_its_base_after_a_write(wrap):
    def gradient(x, place):
        base = x * 1
        row = base[place].mul_(3)
        return autograd.grad(row.sum(), (base, x))

    found = wrap(gradient)(rg.ones(2, 2, requires_grad=True), rg.tensor(1))
    assert [grad.tolist() for grad in found] == [[[0, 0], [1, 1]], [[0, 0], [3, 3]]]


def test_a_saved_row_of_a_buffer_is_read_there_by_backward():
    buffer, weight = rg.ones(1000, 50), rg.ones(50, requires_grad=True)
    products = [buffer[row] @ weight for row in range(2)]
    buffer.data[1] = 3
    assert [autograd.grad(it, weight, retain_graph=True)[0][0] for it in products] == [1, 3]
    buffer[5] = 0
    with pytest.raises(RuntimeError, match=r"in.place"):
        products[0].backward()


@modes
def test_a_write_through_data_reaches_an_op_that_allows_writes(wrap):
    def gradient(x):
        variance = x.var()
        x.data.mul_(2)
        return autograd.grad(variance, x)[0]

    assert wrap(gradient)(rg.tensor([1.0, 3.0], requires_grad=True)).tolist() == [-4, 4]


def test_the_private_name_of_grad_is_grad():
    x = rg.ones(2, requires_grad=True)
    x._grad = rg.full((2,), 3.0)
    x.sum().backward()
    assert x.grad.tolist() == x._grad.tolist() == [4, 4]


def test_a_sibling_view_is_no_path_to_a_view():
    base = rg.ones(3, requires_grad=True)
    first, second = base[:2], base[:2]
    assert autograd.grad(second.sum(), first, allow_unused=True) == (None,)


@modes
def test_backward_reads_what_was_written_through_data(wrap):
    def gradient(x, factors):
        loss = (x * factors).sum()
        factors.data[0] = 7
        return autograd.grad(loss, x)[0]

    assert wrap(gradient)(rg.ones(2, requires_grad=True), rg.ones(2)).tolist() == [7, 1]


@modes
def test_backward_refuses_what_was_written_through_detach(wrap):
    def gradient(x, factors):
        loss = (x * factors).sum()
        factors.detach()[0] = 7
        return autograd.grad(loss, x)[0]

    with pytest.raises(RuntimeError, match=r"in.place"):
        wrap(gradient)(rg.ones(2, requires_grad=True), rg.ones(2))


def test_a_leaf_is_the_same_leaf_after_requires_grad_is_switched():
    x = rg.ones(2, requires_grad=True)
    loss = (x * 3).sum()
    x.requires_grad_(False).requires_grad_(True)
    assert autograd.grad(loss + x.sum(), x)[0].tolist() == [4, 4]


@modes
def test_a_view_from_no_grad_refuses_a_write_that_backward_would_miss(wrap):
    def step(x):
        y = x * 2
        with rg.no_grad():
            view = y[:1]
        view[0].mul_(3)

    with pytest.raises(RuntimeError, match="taken under no_grad"):
        wrap(step)(rg.ones(2, requires_grad=True))


def test_tensors_that_are_moved_into_one_buffer_do_not_count_the_writes_of_one_another():
    flat, first, second = rg.ones(4), rg.zeros(2, requires_grad=True), rg.zeros(2)
    first.data, second.data = flat.split(2)
    loss = (first * first).sum()
    second += 1
    assert autograd.grad(loss, first, retain_graph=True)[0].tolist() == [2, 2]
    nn.init.zeros_(first)
    with pytest.raises(RuntimeError, match=r"in.place"):
        loss.backward()


@modes
@pytest.mark.parametrize(
    "op",
    [
        rg.std,
        rg.var,
        rg.exp2,
        rg.atan,
        rg.nansum,
        lambda x: x.cumprod(0),
        lambda x: rg.cdist(x, x),
        lambda x: 2**x,
    ],
)
def test_these_ops_keep_the_numbers_that_a_later_write_replaces(wrap, op):
    def gradient(x, in_place):
        y = x * 1
        found = op(y)
        y, found = (y.mul_(2), found.add_(1)) if in_place else (y * 2, found + 1)
        return autograd.grad((found * found).sum() + y.sum(), x)[0]

    x = rg.randn(3, 2, dtype=rg.float64, requires_grad=True)
    np.testing.assert_allclose(wrap(gradient)(x, True), gradient(x, False), 1e-12)
