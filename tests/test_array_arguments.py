"""An array argument means in a compiled function what it means in the eager one."""

import copy
import os
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest

import replaygrad as rg
from replaygrad import nn
from replaygrad.nn import functional as F

DTYPES = ["float64", "float32", "float16", "int64", "int32", "int8", "uint8", "bool"]
OTHER = np.array([[2, 0, 5, 1], [7, 3, 1, 4], [0, 9, 2, 6]], np.int16)
NAMES = {"np": np, "rg": rg, "pd": pd, "F": F, "OTHER": OTHER, "copy": copy}


def data(dtype="float64", shape=(3, 4), seed=0):
    """No two of its numbers are equal, since NumPy's order of ties depends on the machine."""
    numbers = np.random.default_rng(seed).permutation(120)[: np.prod(shape, dtype=int)]
    numbers = numbers.reshape(shape)
    if dtype == "bool":
        return np.asarray(numbers % 3 == 0)
    if dtype.startswith("float"):
        return np.asarray((numbers - 50) / 7, dtype)
    return np.asarray(numbers * 2 if dtype == "uint8" else numbers - 50, dtype)


def function_of(source, parameters="a"):
    *statements, result = source.split("; ")
    lines = [f"def function({parameters}):", *statements, f"return {result}"]
    exec("\n    ".join(lines), scope := dict(NAMES))
    return scope["function"]


def eagerly(function, *args):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return function(*copy.deepcopy(args))


def assert_same(found, expected, tolerance=None):
    if isinstance(expected, tuple | list):
        assert len(found) == len(expected)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, tolerance)
    elif isinstance(found, rg.Tensor):
        expected = expected.numpy() if isinstance(expected, rg.Tensor) else np.asarray(expected)
        assert (found.shape, found.dtype) == (expected.shape, rg.tensor(expected).dtype)
        if tolerance is None:
            tolerance = 4 * np.finfo(expected.dtype).eps if expected.dtype.kind == "f" else 0
        np.testing.assert_allclose(found.numpy(), expected, tolerance, tolerance)
    else:
        assert found == expected


def assert_agrees(source, *args, parameters="a", tolerance=None):
    """Where the eager call raises, the function is taken to be written for tensors."""
    function = function_of(source, parameters)
    try:
        expected = eagerly(function, *args)
    except Exception:
        tensors = [rg.tensor(arg) if hasattr(arg, "__array__") else arg for arg in args]
        try:
            expected = function(*tensors)
        except Exception:
            with pytest.raises(Exception):  # noqa: B017
                rg.compile(function)(*args)
            return
    assert_same(rg.compile(function)(*args), expected, tolerance)


REDUCTIONS = ["sum", "prod", "mean", "var", "std", "max", "min", "any", "all", "argmax", "argmin"]
EXPRESSIONS = [
    *(
        f"a[:, :2].{name}({given})"
        for name in REDUCTIONS
        for given in ("", "1", "axis=0, keepdims=True", "(0, 1)", "()")
        if not (name.startswith("arg") and given.startswith("("))
    ),
    *"""
(a - a.mean()) / a.std()
(a * 2).std(), a[:, 0].std(), a.T.var(0), a.std(ddof=1), a.var(1, None, None, 2)
a.sum(dtype=np.float32), a.mean(0, np.float64), a.sum(1, np.int8), a.sum(1, bool)
a.size, a.shape, a.ndim, len(a), a.itemsize, a.nbytes, a.dtype.name, a[0].size * 2
a.T, a.real, a.transpose(), a.transpose(0, 1), a.transpose((1, 0)), a.swapaxes(0, 1)
a.repeat(2), a.repeat(2, 1), a.repeat([1, 0, 2], axis=0), a[0].repeat(3)
a.cumsum(), a.cumsum(1), a[:2, :2].cumprod(), a[:2].cumprod(0)
a.argsort(kind="stable"), a.argsort(0, "stable"), a.argsort(None, "stable")
b = a.copy(); c = b.sort(0); b, c, a
a.reshape(2, -1), a.reshape((4, 3), order="F"), a.ravel(), a.T.ravel(), a.flatten("F")
b = a.copy(); b.flatten()[0] = 1; b.ravel()[1] = 1; b.reshape(-1)[2] = 1; b.T.ravel()[3] = 1; b
b = a.copy(); c = b[0, 0]; b[0, 0] = 1; c += c; b, c
b = copy.copy(a); b.fill(3.7); copy.deepcopy(a), b
a[None, :, None].squeeze(), a[None].squeeze(0), a[None, None].squeeze(()), a.view()
a.clip(1, 30), a.clip(0.5, 2.5), a.clip(None, 3), a.clip(max=OTHER), a.clip(a[0], [9, 8, 7, 60])
a.round(), (a / 8).round(), (a / 3).round(1), (a * 1).round(-1)
a.take([5, 0]), a.take(2), a.take([[1], [-1]], 1), a.take([7], 0, mode="wrap"), a.take(OTHER)
a.take([9, -2], 0, mode="clip")
a.dot(a.T), a[0].dot(a[1]), a.dot(2), a.dot(a.reshape(3, 4, 1)), a.dot([1, 2, 3, 4]), a @ OTHER.T
a.diagonal(1), a.trace(), a.reshape(2, 3, 2).trace(), a.reshape(2, 3, 2).diagonal()
a.astype(np.float32), a.astype(int), a.astype(bool), a.astype("float16"), abs(a).astype("uint8")
a + a, a * a, a + 100, a * 1.5, 2 * a, a / 3, 1 / (a * a + 1), a / a.max(), a * True
a - a[::-1], -a, +a, 7 - a
a // 3, a % 5, a // 2.5, 100 // a, a // OTHER, a % OTHER, a // 0
a**2, abs(a) ** 0.5, 2 ** (a > 0)
a & 6, a | a.T[0, 0], a ^ OTHER, ~a
(a > 0) & (a < 5), ~(a > 0), (a > 0) + (a > 5), (a > 0) * 0.1, (a > 0).mean()
a == a[0], a != 3, a < 300, a >= 0.1, a <= OTHER, 3 > a, a / 10 == 0.1
a + OTHER, OTHER * a, a + [1, 2, 3, 4], a * [0.1], a + np.float32(0.5), np.int8(3) * a
a.astype("float32") + a.astype("int64"), a.astype("float32") * a.astype("float64")
b = a.copy(); c = b; b += a; b *= True; b, c
b = a.copy(); b += 100; b[0] *= 2; b
b = a.copy(); b /= 3; b
b = a.copy(); b[b > 2] = 0; b[0] = 1.5; b[:, ::-2] = a[:, :2]; b[[1, 2], 0] = [1, 0]; b
b = a.copy(); b[::-1][0] = 1; b[:, ::-1] *= True; b[:] = b[::-1]; b
a[::-1], a[:, 3:0:-2], a[..., ::-1], a[None, ::-1, 1], a[5:0:-1], a[0:2:-1], a[1, 2], a[1, 2, ...]
b = a.reshape(2, 3, 2); b[0, :, [1, 0]], b[[0, 1], :, 1], b[:, 1, [0]], b[0, ::-1, [1]]
a[a.argmax(0)], a[a[:, 0].argmax()], a[[True, False, True]], a[np.uint8([2, 0])]
[row.std() for row in a], sum(a)
np.mean(a), np.std(a, 0), np.max(a, 1), np.sum(a), np.transpose(a), np.reshape(a, -1), np.size(a)
np.shape(a), np.ndim(a), np.squeeze(a[None]), np.swapaxes(a, 0, 1), np.split(a, 2, 1), np.flip(a)
np.clip(a, 1, 2), np.cumsum(a), np.repeat(a, 2), np.argmax(a), np.take(a, [1]), np.moveaxis(a, 0, 1)
isinstance(a, np.ndarray), rg.is_tensor(a), isinstance(a * 2, rg.Tensor), np.isscalar(a.sum())
hasattr(a, "detach"), hasattr(a, "astype"), getattr(a, "requires_grad", None), a.std()
(rg.from_numpy(a) if isinstance(a, np.ndarray) else a * 0).double().std()
rg.as_tensor(a).double().std(), rg.tensor(a, dtype=rg.float64).std(), a.std(), rg.max(a, 1).values
(a * rg.ones(4)).std(), (rg.ones(4) * a).std(), rg.relu(a * 1.0).std(), a.std()
rg.tensor(1.0) * a.mean(), rg.arange(3) * a.mean(), rg.tensor(a.mean()), rg.full((2,), a.mean())
rg.tensor([a[0, :1], a[1, :1]]), rg.tensor([0.5, a.mean()]), rg.ones(4) + [a[0], a[1]]
b = a * 1.0; c = b * 2; F.relu(b, inplace=True); rg.as_tensor(c).relu_(); b, c
b = a * 1.0; c = b; b += rg.ones(4); b, c
rg.zeros(2, dtype=a.dtype), rg.zeros(a.shape), rg.zeros_like(a)
rg.ones(2, device=getattr(a, "device", "cpu")) + a[0, :2]
a.dot(rg.ones(4)).std(), a[rg.tensor([2, 0])].std()
""".strip().splitlines(),
]


# NumPy deprecates this form from 2.6 on, and it is to work for as long as NumPy's does.
stacked_dot = pytest.mark.filterwarnings("ignore:numpy.dot received arrays:DeprecationWarning")


@stacked_dot
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("source", EXPRESSIONS)
def test_it_gives_what_numpy_gives(source, dtype):
    eagerly(function_of(source), data("int64" if "&" in source else "float64"))
    # NumPy adds up float16 in float16, and mixed results are only as exact as their narrowest part.
    assert_agrees(source, data(dtype), tolerance={"float16": 2e-2}.get(dtype, 1e-5))


@stacked_dot
@pytest.mark.parametrize("name", [name for name in dir(np.ndarray) if not name.startswith("_")])
def test_each_attribute_of_an_array_agrees_or_is_refused_by_name(name):
    array = data(shape=(1, 3, 3))
    calls = ["()", "(0)", "(1)", "(0, 1)", "(2, 1)", "([0])", "(a)", "(np.int64)"]
    is_method = callable(getattr(array, name, None))
    calls = [f"({os.devnull!r})"] if name in ("dump", "tofile") else calls
    for source in [f"a.{name}{call}" for call in (calls if is_method else [""])]:
        function = function_of(source)
        try:
            expected = eagerly(function, array)
        except Exception:
            continue
        try:
            found = rg.compile(function)(array)
        except rg.TraceError as error:
            words = {"dtype": "DType", "tolist": "item", "sort": "writes", "fill": "writes"}
            assert name in str(error) or words[name] in str(error), source
        else:
            if name not in ("data", "device"):
                assert_same(found, expected, 1e-12)


@pytest.mark.parametrize(
    "source",
    [
        "a += 1; a",
        "a[0] = 1; a",
        "a.sort(); a",
        "a.T.fill(0); a",
        "np.exp(a)",
        "np.concatenate([a, a])",
        "np.asarray(a)",
        "np.array_equal(a, a)",
        "a.nonzero()",
        "a[a > 0]",
        "a.sum(0, out=a[0] * 1)",
        "a.sum(where=a > 0)",
        "a.repeat(a.argmax())",
        "a.astype(complex)",
        "a.astype(int) << 1",
    ],
)
def test_what_a_plan_cannot_do_is_refused(source):
    array = data()
    with pytest.raises(rg.TraceError, match=r"as_tensor|from_numpy|where"):
        rg.compile(function_of(source))(array)
    np.testing.assert_array_equal(array, data())


def test_only_the_samples_are_too_short_for_a_large_ddof():
    assert_agrees("a.std(ddof=5), a.var(0, ddof=3)", data(shape=(8,)), tolerance=1e-12)


def test_a_warning_that_a_filter_raises_is_not_taken_for_a_wish_for_tensors(monkeypatch):
    def warning_sample(value):
        warnings.warn("this form is going away", DeprecationWarning, stacklevel=1)

    monkeypatch.setattr("replaygrad._compile.arrays.stand_in._sample", warning_sample)
    with pytest.raises(DeprecationWarning, match="going away"):
        rg.compile(lambda a: a.std(0))(data())


FOR_TENSORS = [
    "a.float().std()",
    "a.unsqueeze(1).std()",
    "a.view(-1, 2).std()",
    "a.view(a.size(0), -1).std(), a.size()",
    "a.reshape(a.size(1), -1).std()",
    "a.sum(dim=1).std(), a.mean(1, True)",
    "a.flatten(1).std(), a.squeeze(0)",
    "a.transpose(0, 1).contiguous()",
    "((a - a.mean()) / a.std()).unsqueeze(0)",
    "b = a.std(); a.detach(), b",
    "b = a * 2; F.relu(b, inplace=True); b.float()",
    "a.max(1).values, a.std()",
    "values, places = a.sort(); values, places",
    "a.repeat(2, 1, 1), a.std()",
    "assert rg.is_tensor(a); a.std()",
    "assert a.dtype == rg.float64; a.std()",
    "a.dtype.is_floating_point, a.std()",
    "a.requires_grad = True; rg.autograd.grad(a.std(), a)",
    "b = (a * 2).requires_grad_(); rg.autograd.grad(b.std(), b)",
    "b = a * 2; b[0] = rg.ones(4, requires_grad=True); b.requires_grad, b.std()",
]


@pytest.mark.parametrize("source", FOR_TENSORS)
def test_a_function_that_is_written_for_tensors_gets_tensors(source):
    function = function_of(source)
    with pytest.raises((AttributeError, TypeError, ValueError, AssertionError, RuntimeError)):
        eagerly(function, data())
    assert_same(rg.compile(function)(data()), function(rg.tensor(data())), 1e-6)


def test_a_function_that_asks_for_tensors_at_once_runs_once():
    runs, layer = [], nn.Linear(4, 2)

    @rg.compile
    def loss(x, y):
        runs.append(1)
        return F.cross_entropy(layer(x * 2).view(x.size(0), -1), y.view(-1))

    loss(data(), np.array([[0], [1], [0]]))
    assert runs == [1]


def test_a_function_that_fails_on_both_shows_the_error_of_its_own_kind():
    with pytest.raises(ValueError, match="broadcast"):
        rg.compile(lambda a: a.astype(int) + rg.ones(5))(data())
    with pytest.raises(ValueError, match="broadcast"):
        rg.compile(lambda a: (a / a.std()).float() + rg.ones(5))(data())


def test_each_kind_of_argument_gets_its_own_meaning_from_one_function():
    function = function_of("(a + a).mean(0, dtype=float).std() if a.ndim else 0")
    compiled, array = rg.compile(function), data("uint8")
    kinds = [array, array.astype("int64"), rg.tensor(array), array.astype("int32"), array[::-1]]
    for argument in kinds * 2:
        assert_same(compiled(argument), function(argument))
    assert compiled.stats().traces == 4


def test_an_array_stays_one_beside_a_tensor_that_is_used_as_such():
    compiled, array = rg.compile(lambda a, b: a.double().sum() * 0 + b.std()), data()
    assert_same(compiled(array, array + 1), array.std(ddof=1))
    assert_same(compiled(rg.tensor(array), array + 1), array.std())


def test_an_array_that_only_goes_to_layers_shares_its_plan_with_tensors():
    compiled = rg.compile(nn.Linear(4, 2).double())
    assert_same(compiled(data()), compiled(rg.tensor(data())))
    assert compiled.stats().traces == 1


def test_a_pickled_function_keeps_the_meaning():
    assert_same(pickle.loads(pickle.dumps(rg.compile(np.std)))(data()), data().std())


def test_a_train_step_takes_its_batch_as_tensors():
    model = nn.Linear(4, 4).double()
    step = rg.TrainStep(model, lambda out, y: out.sum() * 0 + y.std(), rg.optim.SGD([model.bias]))
    assert_same(step(data(), data()), data().std(ddof=1))


def test_a_compiled_function_that_another_calls_takes_its_arrays_in_its_own_way():
    for_tensors, for_arrays = (
        rg.compile(lambda x: x.float().std()),
        rg.compile(lambda a: a / a.std()),
    )
    model = nn.Linear(4, 4).double()
    step = rg.TrainStep(model, lambda out, y: out.sum() * 0 + y.std(), rg.optim.SGD([model.bias]))

    def outer(a):
        return for_tensors(a), a.std(), for_arrays(a).std(), step(a, a)

    assert_same(rg.compile(outer)(data()), outer(data()), 1e-6)


def test_float16_rounds_as_numpy_does():
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    between = (halves[1:] + halves[:-1]) / 2
    extremes = np.float32([65519, 65520, 3e38, np.inf, np.nan])
    numbers = np.concatenate([halves, between, -between * 1.0001, extremes])
    assert_agrees("a.astype(np.float16)", numbers, tolerance=0)


def test_a_negative_uint64_raises():
    with pytest.raises(ValueError, match="uint64"):
        rg.compile(lambda a: a.sum() - np.uint64(10_000))(data("uint8"))


@pytest.mark.parametrize(
    "scalar",
    [0.1, np.float64(0.1), np.float32(0.1), np.float16(0.1), np.int8(100), np.array(0.1)],
    ids=repr,
)
@pytest.mark.parametrize(
    "source",
    [
        "a * s, s - a, a > s, a.astype(int) * s",
        "rg.tensor(a) * s, rg.tensor(s), rg.tensor(a) * (s * s / 3)",
        "a * isinstance(s, np.generic), a * isinstance(s, float), a * hasattr(s, 'dtype')",
    ],
)
def test_a_scalar_promotes_as_its_type_does(source, scalar):
    function, array = function_of(source, "a, s"), data("float32")
    compiled = rg.compile(function)
    for each in (0.3, scalar, 0.2):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "overflow")
            assert_same(compiled(array, each), function(array, each), 1e-6)


def test_a_numpy_float_is_an_input_of_the_plan():
    compiled = rg.compile(lambda a, s: rg.full((4,), s) + a * (s / 2))
    for kind in np.float64, np.float32:
        for value in 1, 2, 3:
            assert_same(compiled(np.ones(4), kind(value)), np.full(4, value * 1.5))
    assert compiled.stats().traces == 2


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_0d_array_is_an_array(dtype):
    source = "a.std(), a.size, a * 3, a.cumsum(), a.repeat(2), a[...], a[()], a[None], a.argsort()"
    assert_agrees(source, data(dtype, ()))


FRAME = pd.DataFrame(data(shape=(5, 3)), columns=list("abc"))
FRAME.iloc[1, 1] = np.nan


@pytest.mark.parametrize(
    "source",
    [
        "(a - a.mean()) / a.std()",
        "a.sum(), a.min(), a.max(), a.var(ddof=0), a.mean(axis=0), a.size, a.shape",
        "a * 2 + 1, -a, a > 0, a.abs().sum(), a.clip(0, 1).std(), a.round(1), a[1:3].mean()",
        "a.values.std(), a.to_numpy().max(0), a.to_numpy('float32')",
        "(a.values if isinstance(a, pd.DataFrame | pd.Series) else a * 0), rg.tensor(a).sum()",
        "a.T.mean(), (a + a).std()",
    ],
)
@pytest.mark.parametrize("table", [FRAME, FRAME["b"], pd.Series(data("uint8", (5,)))])
def test_pandas_keeps_its_meaning(source, table):
    function = function_of(source)
    assert_same(rg.compile(function)(table), function(table), 1e-6)


@pytest.mark.parametrize("source", ["a.cumsum()", "a[0]", "a + b", "a.median()", "a.iloc[0]"])
def test_what_pandas_would_do_otherwise_is_refused(source):
    with pytest.raises(rg.TraceError, match="as_tensor"):
        rg.compile(function_of(source, "a, b"))(FRAME["b"], FRAME["a"][::-1])


@pytest.mark.parametrize("source", ["a.float().std()", "a[:, 0].std()", "a.std(dim=0)"])
def test_a_table_is_a_tensor_to_a_function_that_is_written_for_those(source):
    function = function_of(source)
    assert_same(rg.compile(function)(FRAME), function(rg.tensor(FRAME)))


def test_a_matrix_is_not_multiplied_as_an_array():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PendingDeprecationWarning)
        matrix = np.asmatrix(data(shape=(2, 2)))
        assert_same(rg.compile(lambda a: a * 2)(matrix), data(shape=(2, 2)) * 2)
        for source in "a * a", "a**2", "a.sum(0)":
            with pytest.raises(rg.TraceError, match="matrix"):
                rg.compile(function_of(source))(matrix)
