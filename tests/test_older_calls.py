"""Calls from older scripts: `as_strided`, `out=`, `new`, the losses' flags, and hints."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import replaygrad as rg
from replaygrad import nn
from replaygrad.nn import functional as F
from replaygrad.utils.checkpoint import checkpoint, checkpoint_sequential

each_mode = pytest.mark.parametrize("mode", [lambda f: f, rg.compile], ids=["eager", "compiled"])


def test_as_strided_reads_and_writes_the_places_that_its_strides_give():
    rng, views = np.random.default_rng(0), 0
    for _ in range(300):
        size, stride = rng.integers([[0], [0]], [[4], [9]], (2, rng.integers(4))).tolist()
        start = int(rng.integers(5))
        places = start + np.tensordot(np.array(stride, int), np.indices(size), 1)
        # Its weight lies transposed in memory, which must not show.
        weight = nn.Linear(10, 6).weight
        found = weight.as_strided(size, stride, start)
        assert_array_equal(found.numpy(), weight.numpy().ravel()[places])
        found.sum().backward()
        assert_array_equal(weight.grad.numpy().ravel(), np.bincount(places.ravel(), minlength=60))
        whole = rg.zeros(60)
        try:
            whole.as_strided(size, stride, start).fill_(1)
        except ValueError:
            assert not whole.any()
        else:
            assert set(whole.nonzero().flatten().tolist()) == set(places.ravel().tolist())
            views += 1
    assert views > 150


@each_mode
def test_as_strided_starts_at_a_view_and_takes_its_strides(mode):
    def windows(x):
        rows = x[1:]
        return rows.as_strided((2, 3, 2), (rows.stride(0), *rows.stride()[1:] * 2)) * 1

    x = np.arange(12.0, dtype="float32").reshape(3, 4)
    expected = np.lib.stride_tricks.sliding_window_view(x[1:], 2, 1)
    assert_array_equal(mode(windows)(rg.tensor(x)).numpy(), expected)


def test_overlapping_strides_notice_a_write_into_either_side():
    x = rg.arange(5.0)
    windows = x.as_strided((3, 3), (1, 1))
    with pytest.raises(ValueError, match="clone"):
        windows.add_(1)
    x[0] = 7
    with pytest.raises(ValueError, match="changed"):
        windows.tolist()


@each_mode
@pytest.mark.parametrize("construct", [rg.Tensor, rg.FloatTensor, rg.ones(1).new])
def test_a_constructor_keeps_the_history_of_a_tensor(mode, construct):
    gradient = mode(lambda x: rg.autograd.grad((construct(x * 3) + x).sum(), x)[0])
    assert gradient(rg.ones(2, requires_grad=True)).tolist() == [4, 4]


def test_a_constructor_copies_a_tensor_an_array_or_a_snapshot():
    x, array, layer = rg.zeros(1), np.zeros(1, "float32"), nn.LayerNorm(1)
    for source in x, array, layer.state_dict()["bias"]:
        rg.Tensor(source).add_(1)
    assert (x.item(), array.item(), layer.bias.item()) == (0, 0, 0)


def test_only_sizes_before_a_shape_make_a_shape():
    shape = rg.ones(3).shape
    assert [type(first + shape) for first in [(2,), (None,), ("conv",)]] == [rg.Size, tuple, tuple]


@each_mode
@pytest.mark.parametrize("name", ["half", "short", "char", "byte"])
def test_a_narrower_tensor_is_a_copy(mode, name):
    x = rg.ones(2) if name == "half" else rg.ones(2, dtype=rg.int64)
    assert mode(lambda x: getattr(x, name)().mul_(3))(x).tolist() == [3, 3]
    assert x.tolist() == [1, 1]


def test_new_takes_data_or_sizes():
    x = rg.arange(6).view(2, 3)
    made = x.new(), x.new(4), x.new(1, 2), x.new(x.size()), x.new((2, 3))
    assert [each.shape for each in made] == [(0,), (4,), (1, 2), (2, 3), (2,)]
    assert {each.dtype for each in made} == {rg.int64} and made[-1].tolist() == [2, 3]


@each_mode
def test_an_optimizer_in_the_older_spellings_follows_its_rate(mode):
    weight, peak, group = nn.Parameter(rg.ones(2)), rg.zeros(2), {}

    @mode
    def step(grad):
        rg.max(peak, grad.abs(), out=peak)
        weight.data.addcdiv_(-group["lr"], grad, peak).add_(-group["lr"], weight.data)

    expected, most = np.ones(2), np.zeros(2)
    for group["lr"], grad in (0.5, [1.0, -4]), (0.25, [2.0, 1]), (0.125, [1.0, 8]):
        step(rg.tensor(grad))
        most = np.maximum(most, np.abs(grad))
        expected = (expected - group["lr"] * (grad / most)) * (1 - group["lr"])
    assert_allclose(weight.numpy(), expected, 1e-6)


def test_a_large_tensor_takes_its_factor_first_too():
    x, y = rg.ones(1 << 18), rg.full((1 << 18,), 3.0)
    assert x.add_(2, y).addcmul_(rg.tensor(0.5), y, y).sub(2, y).unique().tolist() == [5.5]


def test_out_takes_one_result_or_several_and_an_empty_one_grows():
    x, outs = rg.tensor([[1.0, 5], [4, 2]]), (rg.zeros(2), rg.LongTensor())
    found = rg.max(x, axis=1, out=outs)
    assert found.values is outs[0] and [out.tolist() for out in outs] == [[5, 4], [1, 0]]
    assert rg.cumsum(x[1], 0, out=(row := x[0])) is row and x.tolist() == [[4, 6], [4, 2]]
    with pytest.raises(TypeError, match="int64"):
        rg.max(x, 0, out=(outs[0], rg.zeros(2)))
    assert outs[0].tolist() == [5, 4]


FLAGS = [
    ({"size_average": False}, "sum"),
    ({"size_average": True, "reduction": "sum"}, "mean"),
    ({"reduce": False}, "none"),
    ({"size_average": False, "reduce": True}, "sum"),
]


def takes_flags(thing):
    return callable(thing) and "size_average" in inspect.signature(thing).parameters


@pytest.mark.parametrize("name", [name for name in F.__all__ if takes_flags(getattr(F, name))])
def test_the_older_flags_of_a_loss_choose_its_reduction(name):
    x, y, signs, labels = rg.rand(3, 2), rg.rand(3, 2), rg.ones(3), rg.tensor([1, 0, 1])
    args = {
        **dict.fromkeys(("cross_entropy", "nll_loss", "multi_margin_loss"), (x, labels)),
        "cosine_embedding_loss": (x, y, signs),
        "margin_ranking_loss": (y[:, 0] - 1, x[:, 0], signs),
        "multilabel_margin_loss": (x, rg.tensor([[1, -1]] * 3)),
        "triplet_margin_loss": (x, y, x * y),
    }.get(name, (x, y))
    loss = getattr(F, name)
    for flags, reduction in FLAGS:
        assert loss(*args, **flags).tolist() == loss(*args, reduction=reduction).tolist()


def test_the_older_flags_of_a_loss_layer_choose_its_reduction():
    layers = [getattr(nn, name) for name in nn.__all__ if name.endswith("Loss")]
    for layer in filter(takes_flags, layers):
        assert [layer(**flags).reduction for flags, _ in FLAGS] == [name for _, name in FLAGS]


@each_mode
def test_a_checkpoint_changes_no_result_or_gradient(mode):
    layers, x = nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.Linear(2, 2)), rg.randn(3, 2)

    def gradient(x):
        x = checkpoint(rg.add, x, 2, alpha=3, use_reentrant=False)
        y = checkpoint_sequential(layers, 2, x, use_reentrant=False)
        return rg.autograd.grad(y.square().sum(), layers[0].weight)[0]

    expected = rg.autograd.grad(layers(x + 6).square().sum(), layers[0].weight)[0]
    assert_allclose(mode(gradient)(x).numpy(), expected.numpy(), 1e-5, 1e-6)


@each_mode
def test_a_list_that_pytorch_reads_as_a_tuple_warns(mode):
    x, index = rg.arange(4).view(2, 2), rg.tensor([1, 0])
    with pytest.warns(UserWarning, match=r"tuple\(index\)"):
        assert mode(lambda x, i: x[[i, i]])(x, index).tolist() == [[[2, 3], [0, 1]]] * 2
    assert mode(lambda x, i: x[[i] * 32])(x, index).shape == (32, 2, 2)
    assert mode(lambda x, n: x[[n, np.int64(0)]])(x, 1).tolist() == [[2, 3], [0, 1]]


def test_a_tuple_and_a_shape_add_up_to_a_shape():
    shape = (4,) + rg.ones(2, 3).shape  # noqa: RUF005
    assert rg.Tensor(shape).shape == (4, 2, 3) and shape.numel() == 24


def test_the_older_paths_and_switches(monkeypatch):
    from replaygrad.nn.utils.clip_grad import clip_grad_norm_

    assert clip_grad_norm_ is nn.utils.clip_grad_norm_
    assert nn.utils.convert_parameters.vector_to_parameters is nn.utils.vector_to_parameters
    monkeypatch.setattr(rg.utils.backcompat.broadcast_warning, "enabled", True)
    assert not rg.utils.backcompat.keepdim_warning.enabled


X = np.ones((2, 3), "float32")
MISTAKES = {
    "as many strides": lambda x: x.as_strided((2, 2), (1,)),
    "a stride must be at least 0": lambda x: x.as_strided((2,), (-1,)),
    "reach element 3, but the input has only 3": lambda x: x[0].as_strided((2,), (3,)),
    "as_strided: memory layout": lambda x: x.T.as_strided((2,), (1,)),
    "stride: memory layout": lambda x: x.T.stride(),
    "only a part": lambda x: x[1].as_strided((2,), (1,), 0),
    "add got too many tensors": lambda x: x.add(x, x),
    "addcmul got too many tensors": lambda x: x.addcmul(1, 2, x, x),
    "alpha twice": lambda x: x.sub(2, x, alpha=3),
    "carries no gradient": lambda x: rg.sin(x.requires_grad_(), out=rg.zeros(2, 3)),
    r"out has \(3,\)": lambda x: rg.sin(x, out=rg.zeros(3)),
    "a tuple of 2 tensors": lambda x: rg.sort(x, out=x),
    "give it tensor.numpy": np.sum,
    "context_fn": lambda x: checkpoint(rg.sin, x, context_fn=tuple),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_is_named(words):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=words):
        MISTAKES[words](rg.tensor(X))
