"""What `test_matrix_units.py` runs in a process for each matrix unit, as a process keeps its own.

The bounds are against float64. Each element of a product of K terms, and of its gradients, is
within `ROUNDING[precision] + K * 2**-24` of the sum of its terms' magnitudes. Attention and the
recurrent layers chain several products, and are within `CHAINED[precision]` of the largest element.
"""

import contextlib
import functools
import hashlib
import json
import multiprocessing
import pickle
import signal
import sys
import tempfile
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import replaygrad as rg
from replaygrad import nn, optim
from replaygrad.nn import functional as F

ROUNDING = {"medium": 2**-7, "high": 2**-14}
CHAINED = {"medium": 2**-6, "high": 2**-13}
# No float32 product is this far off, in the root mean square, and every bfloat16 one is.
VISIBLE = 2**-12

# Each is linear in both operands. The sizes are odd, and large enough to be worth rounding.
PRODUCTS = {
    "matmul": (rg.matmul, (197, 211), (211, 203)),
    "transposed_matmul": (lambda a, b: a.T @ b.T, (259, 131), (149, 259)),
    "batched_matmul": (rg.matmul, (3, 130, 127), (3, 127, 141)),
    "linear": (F.linear, (5, 41, 190), (173, 190)),
    "conv1d": (functools.partial(F.conv1d, padding=2, dilation=2), (3, 63, 101), (126, 63, 3)),
    "conv2d": (functools.partial(F.conv2d, padding=1), (2, 63, 13, 11), (62, 63, 2, 4)),
    "strided_conv2d": (functools.partial(F.conv2d, stride=2), (3, 64, 21, 19), (79, 64, 3, 2)),
    "conv_transpose2d": (
        functools.partial(F.conv_transpose2d, stride=2, padding=1),
        *((3, 63, 9, 10), (63, 62, 4, 4)),
    ),
}


# Winograd's method in float32 beats the slower unit on this one.
THREE_BY_THREE = functools.partial(F.conv2d, padding=1), (2, 63, 13, 11), (66, 63, 3, 3)


def recurrent(kind):
    def run(x, *weights):
        layer = kind(x.shape[-1], weights[1].shape[-1], bias=False, dtype=x.dtype)
        for name, weight in zip(("weight_ih_l0", "weight_hh_l0"), weights, strict=True):
            delattr(layer, name)
            setattr(layer, name, weight / 16)
        return layer(x)[0]

    return run


HEADS = (1, 2, 197, 64)
CHAINS = {
    "attention": (F.scaled_dot_product_attention, HEADS, HEADS, HEADS),
    "causal_attention": (
        functools.partial(F.scaled_dot_product_attention, is_causal=True),
        *(HEADS, HEADS, HEADS),
    ),
    # Inputs of one feature leave only the recurrence itself to round.
    "lstm": (recurrent(nn.LSTM), (4, 65, 1), (4 * 131, 1), (4 * 131, 131)),
    "gru": (recurrent(nn.GRU), (4, 65, 1), (3 * 131, 1), (3 * 131, 131)),
}

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


@contextlib.contextmanager
def precision(name):
    rg.set_float32_matmul_precision(name)
    try:
        yield
    finally:
        rg.set_float32_matmul_precision("highest")


def drawn(function, *shapes):
    """Returns normal operands, after a gradient for the result."""
    rng = np.random.default_rng(0)
    result = function(*(rg.zeros(shape) for shape in shapes))
    return [rng.standard_normal(shape, np.float32) for shape in (result.shape, *shapes)]


def results(function, arrays, is_compiled=False, dtype=rg.float32):
    """Returns the value, and the gradient of each operand."""

    def run(grad, *operands):
        operands = [operand.detach().requires_grad_() for operand in operands]
        value = function(*operands)
        return [value.detach(), *rg.autograd.grad(value, operands, grad)]

    found = (rg.compile(run) if is_compiled else run)(*(rg.tensor(a, dtype=dtype) for a in arrays))
    assert all(tensor.dtype is dtype for tensor in found)
    return [tensor.numpy() for tensor in found]


def in_float64(function, arrays):
    return results(function, arrays, dtype=rg.float64)


def rms_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def bits(arrays):
    return [array.tobytes() for array in arrays]


def product_is_within_its_bound(function, *shapes, rounds=True):
    arrays = drawn(function, *shapes)
    expected = in_float64(function, arrays)
    magnitudes = in_float64(function, map(np.abs, arrays))
    terms = in_float64(function, map(np.ones_like, arrays))
    for name, rounding in ROUNDING.items():
        for is_compiled in False, True:
            with precision(name):
                found = results(function, arrays, is_compiled)
            for place, (own, right) in enumerate(zip(found, expected, strict=True)):
                where = name, is_compiled, place
                bound = (rounding + terms[place].round() * 2**-24) * magnitudes[place]
                assert (np.abs(own - right) <= bound + 1e-12).all(), where
                assert (rms_error(own, right) > VISIBLE) == (rounds and name == "medium"), where


def product_of_small_integers_loses_no_term(function, *shapes):
    """The bound would let a single term go missing, but these operands have nothing to round."""
    arrays = [np.round(3 * array) for array in drawn(function, *shapes)]
    expected = in_float64(function, arrays)
    for name in ROUNDING:
        for is_compiled in False, True:
            with precision(name):
                found = results(function, arrays, is_compiled)
            for own, right in zip(found, expected, strict=True):
                np.testing.assert_allclose(own, right, 0, 0.05, err_msg=f"{name} {is_compiled}")


def chain_is_within_its_bound(function, *shapes):
    arrays = drawn(function, *shapes)
    expected = in_float64(function, arrays)
    for name, bound in CHAINED.items():
        for is_compiled in False, True:
            with precision(name):
                found = results(function, arrays, is_compiled)
            for place, (own, right) in enumerate(zip(found, expected, strict=True)):
                where = name, is_compiled, place
                assert np.abs(own - right).max() <= bound * np.abs(right).max(), where
                assert (rms_error(own, right) > VISIBLE / 4) == (name == "medium"), where


for _name, _row in PRODUCTS.items():
    CASES[f"{_name}_is_within_its_bound"] = functools.partial(product_is_within_its_bound, *_row)
    CASES[f"{_name}_loses_no_term"] = functools.partial(
        product_of_small_integers_loses_no_term, *_row
    )
for _name, _row in CHAINS.items():
    CASES[f"{_name}_is_within_its_bound"] = functools.partial(chain_is_within_its_bound, *_row)


@case
def three_by_three_conv2d_is_within_its_bound():
    product_is_within_its_bound(*THREE_BY_THREE, rounds=rg.cpu.matrix_unit() == "amx")
    product_of_small_integers_loses_no_term(*THREE_BY_THREE)


def to_bfloat16(array):
    """Rounds to the nearest, and a half to the even neighbour."""
    words = array.view(np.uint32)
    return ((words + 0x7FFF + (words >> 16 & 1)) & 0xFFFF0000).view(np.float32).astype(np.float64)


@case
def medium_multiplies_the_nearest_bfloat16_operands():
    _, a, b = drawn(*PRODUCTS["matmul"])
    with rg.autocast("cpu"):
        found = rg.matmul(a, b).numpy()
        (batched,) = rg.matmul_batch([(a, b)])
    assert rms_error(found, to_bfloat16(a) @ to_bfloat16(b)) < 1e-6
    assert bits([batched.numpy()]) == bits([found])


@case
def high_rounds_only_on_amx():
    a, b = rg.randn(2, 512, 512)
    exact = a @ b
    with precision("high"):
        found = a @ b
    assert found.equal(exact) == (rg.cpu.matrix_unit() != "amx")
    assert rms_error(found.numpy(), a.double().numpy() @ b.double().numpy()) < 2**-16


@case
def infinities_and_nan_reach_their_own_rows_alone():
    _, a, b = drawn(*PRODUCTS["matmul"])
    a[3, -1], a[-1, 0] = np.inf, np.nan
    with rg.autocast("cpu"):
        found = rg.matmul(a, b).numpy()
    assert (found[3] == np.inf * b[-1]).all() and np.isnan(found[-1]).all()
    assert np.isfinite(np.delete(found, [3, -1], 0)).all()


@case
def float64_is_never_rounded():
    for function, *shapes in PRODUCTS["matmul"], PRODUCTS["conv2d"], *CHAINS.values():
        arrays = drawn(function, *shapes)
        expected = bits(in_float64(function, arrays))
        with precision("medium"):
            assert bits(in_float64(function, arrays)) == expected


@case
def an_eager_gradient_keeps_the_precision_of_its_op():
    class Product(rg.autograd.Function):
        @staticmethod
        def forward(ctx, a, b):
            ctx.save_for_backward(b)
            return a @ b

        @staticmethod
        def backward(ctx, grad):
            return grad @ ctx.saved_tensors[0].T, None

    grad, a, b = map(rg.tensor, drawn(*PRODUCTS["matmul"]))
    expected = grad.double().numpy() @ b.double().numpy().T
    for product in rg.matmul, Product.apply:
        for region in functools.partial(rg.autocast, "cpu"), functools.partial(precision, "medium"):
            value = product(a.requires_grad_(), b)
            with region():
                assert rms_error(rg.autograd.grad(value, a, grad)[0].numpy(), expected) < VISIBLE
        with rg.autocast("cpu"):
            value = product(a, b)
        with ThreadPoolExecutor(1) as pool:
            (found,) = pool.submit(rg.autograd.grad, value, a, grad).result()
        assert rms_error(found.numpy(), expected) > VISIBLE


class Mixed(nn.Module):
    """A convolution, a dense layer, attention and a recurrence."""

    def __init__(self):
        super().__init__()
        self.conv, self.dense = nn.Conv2d(32, 64, 3, padding=1), nn.Linear(64, 192)
        self.recurrent = nn.GRU(64, 64)

    def forward(self, x):
        tokens = self.conv(x).relu().flatten(2).transpose(1, 2)
        mixed = F.scaled_dot_product_attention(*self.dense(tokens)[:, None].chunk(3, -1))
        return self.recurrent(mixed[:, 0])[0].mean(1)


X = np.random.default_rng(0).standard_normal((4, 32, 10, 10), np.float32)
Y = np.arange(4)


def new_step():
    rg.manual_seed(0)
    model = Mixed()
    return rg.TrainStep(model, F.cross_entropy, optim.Adam(model.parameters()))


def train(step, count=2):
    for _ in range(count):
        step(X, Y)
    return bits(weight.numpy() for weight in step.model.parameters())


def rounded_instructions(compiled):
    return compiled.explain().partition("\nprecision")[0].count("bfloat16")


@case
def explain_tells_what_rounds():
    step = new_step()
    train(step, 1)
    assert not rounded_instructions(step)
    with precision("medium"):
        train(step, 1)
    assert rounded_instructions(step) >= 3
    assert rg.cpu.matrix_unit() in step.explain().partition("\nprecision")[2]


@case
def autocast_and_the_setting_give_the_same_bits():
    with precision("medium"):
        expected = train(new_step())
    with rg.autocast("cpu"):
        step = new_step()
        train(step, 1)
        assert train(pickle.loads(pickle.dumps(step)), 1) == expected
    assert train(new_step()) != expected


@case
def a_compiled_model_sees_new_weights():
    step = new_step()
    predict = rg.compile(step.model)
    with precision("medium"):
        for change in lambda: None, lambda: step(X, Y), lambda: step.model.dense.weight.data.neg_():
            change()
            with rg.no_grad():
                assert predict(X).equal(rg.compile(step.model)(X))
    assert predict.stats().traces == 1 and rounded_instructions(predict)


@case
def bits_do_not_depend_on_the_threads():
    rows = [(row[0], drawn(*row)) for row in (*PRODUCTS.values(), *CHAINS.values())]
    for name in ROUNDING:
        found = []
        for threads in 1, 2, 3:
            rg.set_num_threads(threads)
            with precision(name):
                found.append([train(new_step()), *(bits(results(*row)) for row in rows)])
        assert found[0] == found[1] == found[2], name


@case
def python_threads_keep_their_own_precision():
    def run(step, is_inside):
        with rg.autocast("cpu", enabled=is_inside):
            return train(step)

    choices = True, False, True
    expected = [run(new_step(), is_inside) for is_inside in choices]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(run, [new_step() for _ in choices], choices)) == expected


@case
def a_child_forked_during_a_step_rounds_alike():
    def in_child():
        assert train(new_step()) == expected

    with precision("medium"), ThreadPoolExecutor(1) as pool, warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        busy, expected = new_step(), train(new_step())
        train(busy, 1)
        running = pool.submit(train, busy, 5)
        child = multiprocessing.get_context("fork").Process(target=in_child)
        child.start()
        child.join(60)
        child.kill()
        running.result()
    assert child.exitcode == 0


@case
def signals_during_steps_change_no_bit():
    arrivals = []
    with precision("medium"):
        expected, step = train(new_step(), 10), new_step()
        train(step, 1)
        before = signal.signal(signal.SIGALRM, lambda *_: arrivals.append(None))
        signal.setitimer(signal.ITIMER_REAL, 2e-4, 2e-4)
        try:
            found = train(step, 9)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, before)
    assert arrivals and found == expected


@case
def reports_count_the_same_arithmetic():
    def counts():
        step = new_step()
        with rg.profile() as profile:
            step(X, Y)
        assert str(profile)
        return profile.kinds["matmul"].flops, rg.summary(step.model, X).flops

    expected = counts()
    with precision("medium"):
        assert counts() == expected


@case
def an_onnx_file_is_that_of_exact_products():
    class Dense(nn.Linear):
        def forward(self, x):
            with rg.autocast("cpu", enabled=self.rounds):
                return super().forward(x)

    model, files = Dense(256, 256), []
    with tempfile.TemporaryDirectory() as folder:
        for name, model.rounds in ("highest", False), ("medium", False), ("highest", True):
            with precision(name):
                rg.onnx.export(model, rg.randn(256, 256), Path(folder, "model.onnx"))
            files.append(Path(folder, "model.onnx").read_bytes())
    assert files[0] == files[1] == files[2]


@case
def an_estimator_ignores_the_setting():
    from replaygrad.sklearn import MLPRegressor

    def predictions():
        options = {"hidden_layer_sizes": 200, "max_iter": 2, "random_state": 0}
        fitted = (MLPRegressor(solver=s, **options).fit(x, x[:, 0]) for s in ("adam", "lbfgs"))
        return bits(estimator.predict(x) for estimator in fitted)

    x = drawn(*PRODUCTS["matmul"])[1]
    with warnings.catch_warnings(action="ignore"):
        expected = predictions()
        with precision("medium"):
            assert predictions() == expected


def fingerprint(name):
    """Returns a digest of all kinds of product, and of a trained model, under a precision."""
    with precision(name):
        found = train(step := new_step())
        for function, *shapes in *PRODUCTS.values(), *CHAINS.values():
            found += bits(results(function, drawn(function, *shapes)))
    return {"digest": hashlib.sha256(b"".join(found)).hexdigest(), "explain": step.explain()}


def outcome(name):
    rg.manual_seed(0)
    rg.set_num_threads(2)
    try:
        CASES[name]()
    except Exception:
        return traceback.format_exc()
    return None


if __name__ == "__main__":
    # Each argument is a precision to take the fingerprint of, or a case.
    found = {name: outcome(name) if name in CASES else fingerprint(name) for name in sys.argv[1:]}
    print(json.dumps({"unit": rg.cpu.matrix_unit(), **found}))
