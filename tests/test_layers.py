"""Layers keep their state, their randomness and their numbers right, and refuse bad input."""

import copy
import math
import pickle

import numpy as np
import pytest

import replaygrad as rg
from layer_cases import CASES
from op_table.check import assert_same
from replaygrad import nn
from replaygrad.nn import functional as F

each_mode = pytest.mark.parametrize("run", [lambda f: f, rg.compile], ids=["eager", "compiled"])


def value_and_gradient(run, function, values):
    def both(x):
        output = function(x)
        output.sum().backward()
        return output.detach(), x.grad

    return [t.numpy() for t in run(both)(rg.tensor(values, requires_grad=True))]


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_copies_and_compiled_forms_of_a_layer_agree_with_it(case):
    def results(layer):
        outputs = {str(seed): layer(*map(rg.tensor, case.arrays(seed))) for seed in range(2)}
        return {k: v.numpy() for k, v in {**outputs, **layer.state_dict()}.items()}

    layer = case.build(rg)
    twins = rg.compile(copy.deepcopy(layer)), pickle.loads(pickle.dumps(layer))
    expected = results(layer)
    for twin in twins:
        assert_same(results(twin), expected)
    # The input was float64.
    assert all(expected["0"].dtype == p.numpy().dtype for p in layer.parameters())


def test_compiled_dropout_draws_anew_repeats_after_reseeding_and_stops_in_eval():
    layer, x = nn.Dropout(), np.ones(200)
    compiled = rg.compile(layer)

    def masks(function):
        rg.manual_seed(3)
        return [function(x).tolist() for _ in range(2)]

    first, second = masks(compiled)
    assert first != second and set(first) == {0, 2}
    assert masks(compiled) == masks(layer) == [first, second]
    assert compiled.stats().traces == 1
    layer.eval()
    assert masks(compiled) == [[1] * 200] * 2


@each_mode
@pytest.mark.parametrize("inplace", [False, True])
def test_dropout_keeps_the_mean_and_passes_gradients_through_its_mask(run, inplace):
    rg.manual_seed(0)
    y, grad = value_and_gradient(run, lambda x: F.dropout(x * 1, 0.3, True, inplace), np.ones(9999))
    assert set(y) == {0, 1 / 0.7} and y.mean() == pytest.approx(1, abs=0.03)
    np.testing.assert_array_equal(grad, y)


@pytest.mark.parametrize(
    ("layer", "shape"), [(nn.Dropout1d(), (9, 8, 6)), (nn.Dropout2d(), (9, 8, 2, 3))]
)
def test_channel_dropout_drops_whole_channels_row_by_row(layer, shape):
    rg.manual_seed(0)
    sums = layer(np.ones(shape)).numpy().reshape(9, 8, 6).sum(-1)
    assert set(sums.flat) == {0, 12}
    assert np.ptp(sums, axis=0).any() and np.ptp(sums, axis=1).any()


@each_mode
def test_hard_gumbel_samples_are_one_hot_follow_the_logits_and_have_gradients(run):
    rg.manual_seed(0)
    logits, scores = np.log(np.tile([0.2, 0.8], (4000, 1))), rg.tensor([0.0, 1.0])
    y, grad = value_and_gradient(run, lambda x: F.gumbel_softmax(x, hard=True) * scores, logits)
    assert set(y.flat) == {0, 1} and y[:, 1].mean() == pytest.approx(0.8, abs=0.03)
    assert grad[:, 0].mean() < 0 < grad[:, 1].mean()


@pytest.mark.parametrize("momentum", [0.1, None])
def test_batch_statistics_move_once_a_compiled_step(momentum):
    layer, rng = nn.BatchNorm1d(3, momentum=momentum).double(), np.random.default_rng(0)
    step = rg.TrainStep(layer, F.mse_loss, rg.optim.SGD(layer.parameters(), lr=0.1))
    mean, variance = np.zeros(3), np.ones(3)
    for count in range(1, 12):
        x = rng.normal(2, 3, (4, 3))
        step(x, x)
        mean += (momentum or 1 / count) * (x.mean(0) - mean)
        variance += (momentum or 1 / count) * (x.var(0, ddof=1) - variance)
        np.testing.assert_allclose(layer.running_mean, mean, rtol=1e-12)
        np.testing.assert_allclose(layer.running_var, variance, rtol=1e-12)
        assert layer.num_batches_tracked.item() == count
    assert step.stats().traces == 1


@each_mode
def test_batch_norm_refuses_one_row_in_training_and_changes_nothing(run):
    layer = nn.BatchNorm1d(2, eps=0)
    forward = run(layer)
    with pytest.raises(ValueError, match=r"more than one value.*\(1, 2\).*drop_last"):
        forward(np.ones((1, 2)))
    assert layer.num_batches_tracked.item() == 0
    layer.eval()
    assert forward(np.array([[3.0, 4.0]])).tolist() == [[3, 4]]


def test_empty_batch_leaves_the_running_statistics():
    layer = nn.BatchNorm2d(2)
    assert layer(rg.ones(0, 2, 3, 3)).shape == (0, 2, 3, 3)
    assert (layer.running_mean.tolist(), layer.running_var.tolist()) == ([0, 0], [1, 1])


@each_mode
@pytest.mark.parametrize(
    "layer", [nn.LayerNorm((1, 2)), nn.GroupNorm(1, 1), nn.BatchNorm1d(1), nn.InstanceNorm1d(1)]
)
def test_large_mean_does_not_spoil_the_variance(run, layer):
    output = run(layer)(np.float32([[[1e6 - 1, 1e6 + 1]]]))
    assert output.flatten().tolist() == pytest.approx([-1, 1], abs=1e-4)


@each_mode
def test_max_pool_gives_a_ties_gradient_to_the_first(run):
    y, grad = value_and_gradient(run, nn.MaxPool1d(4), [[1.0, 2, 2, 2]])
    assert (y.tolist(), grad.tolist()) == ([[2]], [[0, 1, 0, 0]])


@each_mode
@pytest.mark.parametrize("pool", [nn.MaxPool1d(3, 2, 1), nn.AdaptiveMaxPool1d(2)])
def test_max_pool_passes_nan_on_and_stays_in_a_window_of_minus_infinity(run, pool):
    y, grad = value_and_gradient(run, pool, [[1, math.nan, 2], [-math.inf] * 3])
    np.testing.assert_array_equal(y, [[math.nan] * 2, [-math.inf] * 2])
    assert grad.tolist() == [[0, 2, 0], [1, 1, 0]]


@each_mode
@pytest.mark.parametrize(
    "name", ["relu", "relu6", "leaky_relu", "elu", "hardtanh", "softplus", "logsigmoid", "gelu"]
)
def test_activation_passes_nan_on(run, name):
    assert np.isnan(run(getattr(F, name))(np.float32([math.nan] * 19)).numpy()).all()


@each_mode
@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu_far_below_zero_is_about_zero(run, approximate):
    found = value_and_gradient(run, nn.GELU(approximate), [-13.24, -100, -1e4])
    np.testing.assert_allclose(found, 0, atol=1e-30)


@each_mode
@pytest.mark.parametrize(
    ("layer", "x", "values", "slopes"),
    [
        (nn.ELU(0.5), [0.0], [0], [0.5]),
        (nn.Mish(), [-1000.0, 1000.0], [0, 1000], [0, 1]),
        (nn.Hardsigmoid(), [-3.0, 0.0, 3.0], [0, 0.5, 1], [0, 1 / 6, 0]),
    ],
)
def test_activation_at_its_edges(run, layer, x, values, slopes):
    np.testing.assert_allclose(value_and_gradient(run, layer, x), [values, slopes])


@each_mode
def test_small_results_keep_their_precision(run):
    def tails(x):
        return rg.stack([F.softplus(-x), -F.logsigmoid(x), -F.elu(-(-x).exp())])

    assert run(tails)(rg.tensor(50.0)).tolist() == pytest.approx([math.exp(-50)] * 3, 1e-5, 0)


@each_mode
def test_zero_vector_has_finite_direction_and_gradient(run):
    found = value_and_gradient(run, lambda x: F.cosine_similarity(x, x + 1), [[0.0, 0.0]])
    assert found[0].tolist() == [0] and np.isfinite(found[1]).all()


@each_mode
@pytest.mark.parametrize("index", [4, -1])
def test_index_out_of_range_raises_and_the_next_call_works(run, index):
    table = nn.Embedding.from_pretrained(np.eye(4))
    for lookup in (run(table), run(lambda labels: F.one_hot(labels, 4))):
        lookup(np.array([0]))
        with pytest.raises(IndexError, match=str(index)):
            lookup(np.array([index]))
        assert lookup(np.uint8([3])).tolist() == [[0, 0, 0, 1]]


def test_padding_row_starts_at_zero_and_pretrained_rows_are_kept():
    assert nn.Embedding(3, 2, padding_idx=-1).weight[2].tolist() == [0, 0]
    frozen = nn.Embedding.from_pretrained([[1.0], [2.0]], padding_idx=0)
    assert frozen.weight.tolist() == [[1], [2]] and not frozen.weight.requires_grad
    assert nn.Embedding.from_pretrained([[1.0]], freeze=False).weight.requires_grad


def test_compiled_one_hot_asks_for_the_number_of_classes():
    with pytest.raises(rg.TraceError, match="num_classes"):
        rg.compile(F.one_hot)(np.array([1]))


@pytest.mark.parametrize("shape", [(5, 5), (3, 2, 4), (9, 4)])
def test_orthogonal_weights_are_orthogonal(shape):
    matrix = nn.init.orthogonal_(nn.Parameter(rg.empty(shape)), gain=2).flatten(1).numpy()
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), 2, rtol=1e-6)


@pytest.mark.parametrize(("a", "b", "mean"), [(8, math.inf, 8.1214), (-1e-9, 1e-9, 0), (2, 2, 2)])
def test_truncated_normal_fills_an_unlikely_interval(a, b, mean):
    rg.manual_seed(0)
    values = nn.init.trunc_normal_(rg.empty(4000, dtype=rg.float64), a=a, b=b).numpy()
    assert a <= values.min() and values.max() <= b
    assert values.mean() == pytest.approx(mean, abs=0.01)


IMAGES = np.ones((2, 3, 4, 4))
MISTAKES = [
    (lambda: nn.Conv1d(3, 2, 1)(IMAGES), r"conv1d.*\(N, C, L\).*\(2, 3, 4, 4\)"),
    (lambda: nn.Conv1d(3, 2, 1)(IMAGES[0]), "conv1d.*has 4 channels.*needs 3"),
    (lambda: nn.Conv1d(4, 2, 5)(IMAGES[0]), "conv1d.*window of 5"),
    (lambda: nn.Conv2d(3, 2, 1, padding_mode="mirror"), "padding_mode.*mirror"),
    (lambda: nn.ConvTranspose2d(3, 2, 1, padding_mode="reflect"), "padding_mode.*reflect"),
    (lambda: nn.ConvTranspose2d(4, 2, 1)(IMAGES), "has 3 channels.*needs 4"),
    (lambda: nn.ConvTranspose2d(3, 2, 1, output_padding=1)(IMAGES), "output_padding"),
    (lambda: nn.ConvTranspose2d(3, 2, 1, padding=2)(IMAGES), "output size"),
    (lambda: nn.ConvTranspose2d(3, 2, 2, 2)(IMAGES, (7, 8)), r"from \[8, 8\] to \[9, 9\]"),
    (lambda: nn.MaxPool2d(5)(IMAGES), "max_pool2d.*window of 5"),
    (lambda: nn.MaxPool2d(2)(IMAGES[0, 0]), r"max_pool2d.*\(4, 4\)"),
    (lambda: nn.AvgPool2d(2, padding=2)(IMAGES), "half the kernel"),
    (lambda: nn.AvgPool2d(2, divisor_override=0)(IMAGES), "divisor_override"),
    (lambda: nn.AdaptiveAvgPool2d((1, 2, 3))(IMAGES), "output_size"),
    (lambda: nn.BatchNorm1d(3)(IMAGES), r"BatchNorm1d.*\(N, C, L\)"),
    (lambda: nn.BatchNorm2d(1)(IMAGES), r"has 3 channels.*\(1,\)"),
    (lambda: F.batch_norm(IMAGES, None, None), "needs running_mean"),
    (lambda: nn.GroupNorm(2, 3), "must divide"),
    (lambda: nn.LayerNorm(3)(IMAGES), r"\(3,\).*\(2, 3, 4, 4\)"),
    (lambda: F.layer_norm(IMAGES, [4], np.ones(1)), r"\(4,\), not \(1,\)"),
    (lambda: nn.Dropout(1.5), "Dropout.*1.5"),
    (lambda: nn.Embedding(3, 2, padding_idx=3), "padding_idx 3"),
    (lambda: nn.Embedding(3, 2, sparse=True), "sparse"),
    (lambda: nn.PReLU(4)(IMAGES), "prelu.*each channel"),
    (lambda: nn.GELU("fast")(IMAGES), "approximate.*fast"),
    (lambda: F.glu(IMAGES, 1), "even"),
    (lambda: F.pad(IMAGES, (1, 1, 1)), "two sizes"),
    (lambda: F.pad(IMAGES, (-3, -2)), "cannot crop 5"),
    (lambda: F.pad(IMAGES, (4, 0), "reflect"), "at most 3"),
    (lambda: F.pad(IMAGES, (1, 0), "reflect", 1.0), "no value"),
    (lambda: F.fold(IMAGES[0], 4, 2), r"fold.*\(N, C \* 4, 9\)"),
    (lambda: F.interpolate(IMAGES), "exactly one"),
    (lambda: F.interpolate(IMAGES, 2, mode="linear"), r"'linear'.*\(2, 3, 4, 4\)"),
    (lambda: F.interpolate(IMAGES, 2, mode="bilinear", antialias=True), "antialias"),
    (lambda: nn.init.xavier_normal_(rg.empty(3)), r"xavier_normal_.*\(3,\)"),
    (lambda: nn.init.calculate_gain("gelu"), "gelu"),
    (lambda: nn.init.trunc_normal_(rg.empty(3), a=1, b=0), "a at most b"),
]


@pytest.mark.parametrize(("mistake", "message"), MISTAKES, ids=[text for _, text in MISTAKES])
def test_mistake_is_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


@pytest.mark.parametrize(
    "layer", [nn.BatchNorm2d(3), nn.LayerNorm(4), nn.AvgPool2d(2), nn.ConvTranspose2d(3, 1, 1)]
)
def test_integer_images_are_refused_with_the_fix(layer):
    with pytest.raises(TypeError, match="x / 255"):
        layer(IMAGES.astype(np.uint8))


def test_float_indices_are_refused_with_the_fix():
    with pytest.raises(TypeError, match=r"long\(\)"):
        nn.Embedding(3, 2)([1.0])


def test_softmax_warns_when_it_has_to_guess_the_dimension():
    with pytest.warns(UserWarning, match="pass dim"):
        assert nn.Softmax()(np.zeros((1, 2))).tolist() == [[0.5, 0.5]]


@pytest.mark.parametrize(("stride", "size"), [(np.int64(1), 3), (np.array([1, 1]), 3), ([], 2)])
def test_pooling_stride_may_come_from_numpy_or_be_empty(stride, size):
    assert F.max_pool2d(IMAGES, 2, stride).shape == (2, 3, size, size)
