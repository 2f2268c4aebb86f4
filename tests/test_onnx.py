"""Exported models pass ONNX's checker, and ONNX Runtime gives our outputs at any batch size."""

import functools
import importlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import replaygrad as rg
from op_table import FAMILIES
from op_table.check import assert_same
from replaygrad import nn
from replaygrad.nn import functional as F

onnx = pytest.importorskip("onnx")
ort = pytest.importorskip("onnxruntime")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def floats(*shape, dtype="float32"):
    return np.random.default_rng(len(shape) + sum(shape)).standard_normal(shape).astype(dtype)


def session_of(path):
    onnx.checker.check_model(path, full_check=True)
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return ort.InferenceSession(path, options)


def run(session, *arrays):
    return session.run(None, dict(zip([i.name for i in session.get_inputs()], arrays, strict=True)))


def assert_agrees(session, model, *arrays):
    results = model(*map(rg.tensor, arrays))
    results = results if isinstance(results, tuple) else (results,)
    expected = {i: result.detach().numpy() for i, result in enumerate(results)}
    assert_same(dict(enumerate(run(session, *arrays))), expected)


def assert_free(model, inputs, path, example, **options):
    """`inputs` gives the arrays for a batch size."""
    rg.onnx.export(model, inputs(example), path, **options)
    session = session_of(path)
    for size in (1, 2, 5, 12):
        assert_agrees(
            session, model.eval() if isinstance(model, nn.Module) else model, *inputs(size)
        )


def images(n):
    return (floats(n, 1, 28, 28),)


def mlp(_):
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))


def policy(_):
    return nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 2))


def warmed(model):
    """Moves the running statistics away from 0 and 1."""
    model(3 * floats(4, 1, 28, 28) + 1)
    return model


EXAMPLES = {
    "cnn": (lambda source: source.build_model(10), images),
    "mnist_mlp": (mlp, images),
    "resnet": (lambda source: warmed(source.build_model(10)), images),
    "regression": (lambda source: source.build_model(), lambda n: (floats(n, 4, dtype="float64"),)),
    "transformer": (
        lambda source: source.Transformer(),
        lambda n: (np.random.default_rng(n).integers(96, size=(n, 64)),),
    ),
    "pinn": (lambda source: source.Solution(), lambda n: (floats(n, 1), np.cos(floats(n, 1)))),
    "cartpole": (policy, lambda n: (floats(n, 4),)),
}


@pytest.mark.parametrize("example", [1, 4])
@pytest.mark.parametrize("name", EXAMPLES)
def test_each_example_model_runs_at_other_batch_sizes(name, example, path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples")
    build, inputs = EXAMPLES[name]
    assert_free(build(importlib.import_module(name)), inputs, path, example)


# These draw random numbers, but for one: ONNX Runtime adds integers as float64.
UNFIT_ROWS = "Dropout1d(1.0", "Dropout2d(1.0", "dropout-all", "dot-large-int"
# These meet an older runtime's own faults with NaN and infinity, or an op that it lacks in float64.
# Each is listed by a version that is without that.
SOUND_FROM = {
    (1, 19): ("clamp-nan-min", "clamp-nan-max", "maximum-nan", "minimum-nan"),
    (1, 20): ("prod-",),
    (1, 21): ("sqrt-nonfinite", "rsqrt-edges"),
    (1, 32): ("erf-edges", "windows-of-cosines", "windows-general", "windows-plain"),
}
RUNTIME = tuple(map(int, ort.__version__.split(".")[:2]))
UNFIT_ROWS += tuple(row for sound, rows in SOUND_FROM.items() if sound > RUNTIME for row in rows)


def rows_of(family):
    return [row for row in family.ROWS if row.inputs and not row.name.startswith(UNFIT_ROWS)]


FIT_FAMILIES = [family for family in FAMILIES if family.__name__ != "op_table.factorizations"]


@pytest.mark.parametrize("name", ["cholesky", "det", "eigh", "qr", "slogdet", "svd"])
@pytest.mark.parametrize("axes", [None, {}], ids=["free", "fixed"])
def test_a_factorization_is_refused_by_name(name, axes, path):
    example = np.tile(np.eye(3, dtype="float32"), (2, 1, 1))
    with pytest.raises(rg.onnx.ExportError, match=f"the op {name} has no ONNX form"):
        rg.onnx.export(lambda x: getattr(rg.linalg, name)(x)[-1], example, path, dynamic_axes=axes)


@pytest.mark.parametrize("family", FIT_FAMILIES, ids=lambda family: family.__name__)
def test_every_op_keeps_its_meaning(family, path):
    for row in rows_of(family):
        print(row.name)
        function = functools.partial(row.function, rg)
        rg.onnx.export(function, tuple(row.arrays("float32", seed=1)), path, dynamic_axes={})
        assert_agrees(session_of(path), function, *row.arrays("float32"))


def test_each_node_has_a_name_of_its_own(path):
    rg.onnx.export(nn.LSTM(3, 4, batch_first=True), floats(2, 5, 3), path, dynamic_axes={})
    names = [node.name for node in onnx.load(path).graph.node]
    assert len(set(names) - {""}) == len(names)


def gradient(x):
    with rg.enable_grad():
        x = x.requires_grad_()
        pooled = F.max_pool2d(F.conv2d(x.view(-1, 1, 1, 7), rg.ones(2, 1, 1, 2)), (1, 2))
        return rg.autograd.grad(pooled.relu().flatten(1).cumsum(1).square().sum(), x)[0]


def scan_gradient(x):
    with rg.enable_grad():
        x = x.requires_grad_()
        return rg.autograd.grad(rg.cdist(x.cumprod(1), x).sum(), x)[0]


def overwritten(x):
    x[-1:, ::2] = 3
    return x.relu_()


BATCH_USES = {
    "mean": lambda x: x - x.mean(0),
    "mean-of-all": lambda x: x.mean(),
    "count": lambda x: x * x.shape[0] + (2 * len(x) - 1),
    "inverse-count": lambda x: x * (1 / len(x)),
    "uniform": lambda x: rg.cat([x, rg.ones(len(x), 2), rg.full((len(x), 1), len(x))], 1),
    "arange": lambda x: x[rg.arange(len(x)), x.argmax(1)] + rg.arange(len(x)),
    "numpy-arange": lambda x: x + np.arange(len(x), 0, -1, dtype="float32")[:, None],
    "tiled": lambda x: x.flatten() * rg.arange(7).repeat(len(x)),
    "numpy-tiled": lambda x: x.flatten() * np.tile(floats(7), len(x)),
    "numpy-repeated": lambda x: x.flatten() * np.repeat(floats(7), len(x)),
    "eye": lambda x: x @ x.T - rg.eye(len(x)),
    "flip": lambda x: x.flip(0),
    "slices": lambda x: (x[1:], x[-1], rg.cat([x, x])[1::2]),
    "sort": lambda x: x.sort(0).values,
    "topk": lambda x: (x.topk(2).values, x.median(1).values, x.topk(1, 0).values),
    "spread": lambda x: (*rg.std_mean(x, 0, correction=0), x.norm(), x.norm(3, 0), x.var(1)),
    "distances": lambda x: (rg.cdist(x, x), F.cosine_similarity(x[:, None], x, -1)),
    "search": lambda x: rg.bucketize(x, [-1.0, 0, 1]),
    "einsum": lambda x: rg.einsum("bi,ij,jk->bk", x, floats(7, 30), floats(30, 7)),
    "scan-gradient": scan_gradient,
    "loss": lambda x: F.cross_entropy(x, x.argmin(1)),
    "same-extent": lambda x: x[:1].expand(7, 7) @ x.T,
    "writes": overwritten,
    "gradient": gradient,
    "identity": lambda x: (x, x),
    "item": lambda x: x * x.sum().item(),
    "constant": lambda x: rg.ones(2),
}


@pytest.mark.parametrize("example", [1, 7])
@pytest.mark.parametrize("name", BATCH_USES)
def test_sizes_and_constants_follow_the_batch(name, example, path):
    assert_free(BATCH_USES[name], lambda n: (floats(n, 7),), path, example)


UNEVEN = {
    "loop": lambda x: rg.stack([row.sum() for row in x]),
    "half": lambda x: x[: len(x) // 2],
    "first-rows": lambda x: x[:5],
    "chunks": lambda x: rg.cat([part - part.mean(0) for part in x.split(128)]),
    "root": lambda x: x * len(x) ** 0.5,
    "parity": lambda x: x + len(x) % 2,
    "one": lambda x: x * 2 if len(x) == 1 else x * 3,
    "example": lambda x: x * 2 if len(x) == 4 else x * 3,
    "middle": lambda x: x * 2 if 8 < len(x) < 12 else x * 3,
    "squeeze": lambda x: x.squeeze(),
    "fixed-view": lambda x: x.view(4, 1, 3),
}


@pytest.mark.parametrize("name", UNEVEN)
def test_a_model_that_tells_batch_sizes_apart_is_refused_but_can_have_a_fixed_size(name, path):
    with pytest.raises(rg.onnx.ExportError, match=r"cannot be made free.*dynamic_axes=\{\}"):
        rg.onnx.export(UNEVEN[name], rg.zeros(4, 3), path)
    rg.onnx.export(UNEVEN[name], rg.zeros(4, 3), path, dynamic_axes={})
    assert_agrees(session_of(path), UNEVEN[name], floats(4, 3))


def test_special_values_keep_their_meaning(path):
    def function(x):
        orders = x.argsort(1), x.argsort(1, descending=True), x.argmax(1), x.argmin(1)
        steps = x.sign(), x.round(), x.relu(), x // 0.7, x % -0.7, 2 // x, x.maximum(x.flip(1))
        return *orders, *steps, x.amax(1), x.amin(1), x.expm1(), x.log1p(), x.bool()

    x = np.array([[1.5, np.nan, np.inf, np.nan, -2.5], [0, -np.inf, 0, 2.5, -1]], "float32")
    rg.onnx.export(function, x, path)
    assert_agrees(session_of(path), function, x)


def test_expm1_and_log1p_stay_exact_near_zero(path):
    x = np.array([1e-12, -3e-8, 1e-5, -1e-3, 0.4], "float32")
    rg.onnx.export(lambda x: (x.expm1(), x.log1p()), x, path)
    np.testing.assert_allclose(run(session_of(path), x), [np.expm1(x), np.log1p(x)], 1e-6)


@pytest.mark.parametrize("index", [5, -1])
def test_an_index_out_of_range_fails_in_the_runtime_too(index, path):
    rg.onnx.export(nn.Embedding(5, 2), np.array([0]), path)
    with pytest.raises(Exception, match="out of"):
        run(session_of(path), np.array([1, index]))


class Stateful(nn.LSTM):
    def __init__(self):
        super().__init__(3, 4, num_layers=2, batch_first=True)

    def forward(self, x, h, c):
        return super().forward(x, (h, c))[0]


# At a batch of 2, each has an axis of that length which is not the batch.
TIED = {
    "a state with the batch on axis 1": (
        Stateful,
        lambda n: (floats(n, 5, 3), floats(2, n, 4), floats(2, n, 4)),
    ),
    "a weight that is an input": (lambda: rg.matmul, lambda n: (floats(n, 2), floats(2, 3))),
    "a square of pairs": (lambda: lambda x, a: a @ x + x, lambda n: (floats(n, 3), floats(n, n))),
    "a second tower": (
        lambda: lambda x, y, scale: (x * scale, y.exp()),
        lambda n: (floats(n, 2), floats(n, 3), floats(2)),
    ),
}


@pytest.mark.parametrize("name", TIED)
def test_the_batch_axes_are_those_that_the_ops_tie_together(name, path):
    make, inputs = TIED[name]
    assert_free(make(), inputs, path, 2)


def test_a_second_tower_is_free_even_if_its_example_fills_a_table(path):
    table = rg.tensor(floats(128, 3))

    def inputs(n):
        return floats(n, 2), floats(n, 3)

    assert_free(lambda x, y: (x * 2, y + table[: len(y)]), inputs, path, 128)


def test_the_batch_can_be_another_axis(path):
    lstm = nn.LSTM(3, 4)

    def function(x, hidden, cell):
        output, state = lstm(x, (hidden, cell))
        return output, *state

    def inputs(n):
        return floats(2, n, 3), floats(1, n, 4), np.cos(floats(1, n, 4))

    axes = {name: {1: "rows"} for name in ("x", "h", "c", "output_0")}
    assert_free(function, inputs, path, 2, input_names=["x", "h", "c"], dynamic_axes=axes)
    assert session_of(path).get_outputs()[0].shape == [2, "rows", 4]


class Words(nn.Module):
    """A language model whose input is (steps, batch)."""

    def __init__(self, kind):
        super().__init__()
        self.table, self.layers = nn.Embedding(6, 3), kind(3, 4, num_layers=2)

    def forward(self, words, *state):
        output, last = self.layers(self.table(words), state if state[1:] else state[0])
        return output.flatten(0, 1).log_softmax(1), *(last if state[1:] else [last])


# With two steps, axis 0 of a state of two layers looks like a batch too.
@pytest.mark.parametrize(("kind", "steps", "rows"), [(nn.LSTM, 5, 1), (nn.GRU, 2, 3)])
def test_a_model_that_steps_along_axis_0_gets_the_sizes_of_its_example(kind, steps, rows, path):
    model = Words(kind)
    words = np.arange(steps * rows).reshape(steps, rows)
    inputs = words, *[floats(2, rows, 4)] * (1 + (kind is nn.LSTM))
    with pytest.warns(UserWarning, match=r"axis 0 of 'input_0'.*only the example's sizes"):
        rg.onnx.export(model, tuple(map(np.zeros_like, inputs)), path)
    session = session_of(path)
    assert [tuple(given.shape) for given in session.get_inputs()] == [x.shape for x in inputs]
    assert_agrees(session, model, *inputs)
    with pytest.raises(rg.onnx.ExportError, match="cannot be made free"):
        rg.onnx.export(model, inputs, path, dynamic_axes={"input_0": [0]})


def test_a_recurrent_layer_does_not_excuse_a_batch_axis_that_cannot_be_free(path):
    layer = nn.GRU(3, 4, batch_first=True)
    with pytest.raises(rg.onnx.ExportError, match="cannot be made free"):
        rg.onnx.export(lambda x: layer(x)[0][: len(x) // 2], rg.zeros(4, 4, 3), path)


def test_pytorchs_usual_keywords_change_nothing(path):
    rg.onnx.export(rg.relu, rg.zeros(2, 3), path)
    plain = path.read_bytes()
    hints = {"do_constant_folding": False, "dynamo": False, "verbose": True}
    rg.onnx.export(rg.relu, rg.zeros(2, 3), path, export_params=True, opset_version=20, **hints)
    assert path.read_bytes() == plain


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2), nn.Dropout())

    def forward(self, batch, scale, shift):
        y = self.body(batch["x"]) * scale + shift
        return {"y": y, "none": None, "rest": [rg.cat([y, y])[1:].argmax(1)]}


def export_pair(model, path, **options):
    args = {"x": rg.zeros(4, 3), "unused": rg.zeros(4)}, 2.0, floats(2)
    rg.onnx.export(model, args, path, **options)


@pytest.mark.parametrize("wrap", [lambda model: model, rg.compile], ids=["module", "compiled"])
def test_the_file_has_the_given_names_and_the_keys_of_the_weights(wrap, path):
    model = Pair()
    export_pair(wrap(model), path, input_names=["x"], output_names=["y", "best"])
    session, file = session_of(path), onnx.load(path)
    assert (file.ir_version, [entry.version for entry in file.opset_import]) == (10, [20])
    assert {value.name: value.shape for value in session.get_inputs() + session.get_outputs()} == {
        "x": ["batch", 3],
        "input_1": ["batch"],
        "input_2": [2],
        "y": ["batch", 2],
        "best": ["2*batch-1"],
    }
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in file.graph.initializer}
    for key, weight in model.state_dict().items():
        if not key.endswith("num_batches_tracked"):
            np.testing.assert_array_equal(stored[key], weight.numpy())


def test_export_leaves_modes_weights_and_the_random_state_as_they_were(path):
    model = Pair()
    model.body[0].eval()
    before, state = model.state_dict(), rg.get_rng_state()
    export_pair(model, path)
    with pytest.raises(ValueError, match="input_names"):
        export_pair(model, path, input_names=list("abcd"))
    with pytest.raises(ValueError, match="linear"):
        rg.onnx.export(model.body, rg.zeros(2, 5), path)
    assert [module.training for module in model.modules()] == [True, True, False, True, True]
    assert all(rg.equal(before[key], value) for key, value in model.state_dict().items())
    assert rg.equal(state, rg.get_rng_state())


def test_a_float64_model_can_be_written_in_float32(path):
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.GELU(), nn.AvgPool2d(2)).double()
    rg.onnx.export(model, floats(2, 1, 6, 6, dtype="float64"), path, dtype=rg.float32)
    assert_agrees(session_of(path), lambda x: model(x.double()).float(), floats(3, 1, 6, 6))


def weight_gradient(x):
    with rg.enable_grad():
        weight = rg.ones(1, 1, 2, 2, requires_grad=True)
        return rg.autograd.grad(F.conv2d(x, weight).sum(), weight)[0]


@pytest.mark.parametrize(
    ("model", "options", "error", "message"),
    [
        (lambda x: x + rg.randn_like(x), {}, rg.onnx.ExportError, "op random has no ONNX form"),
        (weight_gradient, {}, rg.onnx.ExportError, "op conv2d_backward_weights has no ONNX form"),
        (weight_gradient, {"dynamic_axes": {}}, rg.onnx.ExportError, "conv2d_backward_weights"),
        (nn.BatchNorm2d(1).forward, {}, rg.onnx.ExportError, "keeps no state"),
        (lambda x: x if x.sum().item() > 0 else -x, {}, rg.TraceError, "no value"),
        (len, {}, TypeError, "returns int"),
        ("model", {}, TypeError, "a module or a function"),
        (rg.relu, {"dtype": rg.int64}, ValueError, "float32 or None"),
        (rg.relu, {"opset_version": 11}, ValueError, "only opset 20"),
        (rg.relu, {"export_params": False}, ValueError, "always writes the weights"),
        (rg.relu, {"input_names": "x"}, TypeError, "list of names"),
        (rg.relu, {"input_names": ["output"]}, ValueError, "names two"),
        (rg.relu, {"dynamic_axes": {"x": [0]}}, ValueError, "the inputs are"),
        (rg.relu, {"dynamic_axes": {"input": [4]}}, ValueError, "its 4 axes"),
        (rg.relu, {"dynamic_axes": {"input": {2: "h", 3: "w"}}}, ValueError, "only one size"),
    ],
)
def test_a_failed_export_says_why_and_keeps_the_old_file(model, options, error, message, path):
    path.write_bytes(b"old")
    with pytest.raises(error, match=message):
        rg.onnx.export(model, rg.ones(2, 1, 3, 3), path, **options)
    assert [(file, file.read_bytes()) for file in path.parent.iterdir()] == [(path, b"old")]


def test_bad_examples_and_paths_are_named(path):
    with pytest.raises(TypeError, match="no tensor or array"):
        rg.onnx.export(rg.relu, (1, 4), path)
    with pytest.raises(ValueError, match="batch is empty"):
        rg.onnx.export(rg.relu, rg.zeros(0, 4), path)
    with pytest.raises(FileNotFoundError, match=r"onnx\.export: .*missing"):
        rg.onnx.export(rg.relu, rg.zeros(1, 4), path.parent / "missing" / "model.onnx")


def test_the_name_resolves_without_the_package_and_export_names_the_fix(path):
    script = """
import sys
sys.modules["onnx"] = None
import replaygrad as rg
assert "replaygrad.onnx" not in sys.modules
try:
    rg.onnx.export(rg.relu, rg.zeros(1), sys.argv[1])
except ImportError as error:
    print(error)
"""
    assert b"pip install onnx" in subprocess.check_output([sys.executable, "-c", script, path])


def test_batch_inputs_of_different_lengths_fail_in_the_runtime(path):
    rg.onnx.export(lambda x, w: x + w.mean(), (floats(4, 3), floats(4)), path)
    session = session_of(path)
    assert_agrees(session, lambda x, w: x + w.mean(), floats(6, 3), floats(6))
    with pytest.raises(Exception, match="out of data bounds"):
        run(session, floats(6, 3), floats(4))
