"""Subnormals, signed zeros, infinities and NaN. Products and optimizer updates take subnormals for
zero, nothing else does, and compiling changes no bit."""

import math
import platform

import numpy as np
import pytest

import replaygrad as rg
from replaygrad import nn, optim
from replaygrad.nn import functional as F

MODES = pytest.mark.parametrize("wrap", [lambda f: f, rg.compile], ids=["eager", "compiled"])
DTYPES = pytest.mark.parametrize("dtype", [np.float32, np.float64])
flushes = pytest.mark.skipif(
    platform.machine().lower() not in ("x86_64", "amd64", "arm64", "aarch64"),
    reason="other architectures keep subnormals everywhere",
)


def specials(dtype):
    info = np.finfo(dtype)
    least = info.smallest_normal
    sizes = [0, info.smallest_subnormal, least / 3, least, least * 1.5, least**0.5 / 2]
    sizes += [0.5, 1, 3, 200, info.max, np.inf, np.nan]
    return np.array([sign * size for size in sizes for sign in (1, -1)], dtype)


def has_subnormals(tensor):
    sizes = np.abs(tensor.detach().numpy())
    return ((sizes > 0) & (sizes < np.finfo(sizes.dtype).smallest_normal)).any()


def assert_same_bits(found, expected, note=""):
    """Any NaN is as good as another."""
    found, expected = np.asarray(found), np.asarray(expected)
    np.testing.assert_array_equal(found, expected, note, strict=True)
    is_number = ~np.isnan(expected)
    assert (np.signbit(found) == np.signbit(expected))[is_number].all(), note


NUMBERS = [0.0, -0.0, 0, 1, 1.0, -1.0, 2, 0.5, 3.0, 1e-40, math.inf]
STEPS = """
    a+b a-b a*b a/b -a a+-b -a+b -a*b -a*c a+c c+a a-c c-a a*c c*a a/c c/a a-a a**c
    a+full(c) full(c)-a a*full(c) (full(c)+full(0.0))*a where(a<b,c,full(-0.0)) maximum(a,b)
    a.abs() a.relu() a.sign() a.sqrt() a.exp() a.log() a.tanh() a.sigmoid() a.floor() atan2(a,b)
    a.clamp(min=c) a.softmax(1) (a.flatten()+c).view(a.shape) a.double().to(a.dtype)
    expanded(a.sum(1)) expanded((-a).sum(1)) expanded((a*b).sum(1))
    expanded(a.mean(1)) expanded(a.amax(1))
    expanded((a[:,:1]*b[:,:1]).sum(1)) a[:,:1]*b[:,:1].expand(a.shape)
""".split()  # noqa: SIM905


@DTYPES
@pytest.mark.parametrize("seed", range(6))
def test_random_programs_give_the_same_bits_compiled(seed, dtype):
    rng = np.random.default_rng(seed)
    for _ in range(40):
        lines = [
            (rng.choice(STEPS), *rng.integers(2 + index, size=2), NUMBERS[rng.integers(11)])
            for index in range(5)
        ]
        codes = [(compile(str(step), "step", "eval"), *rest) for step, *rest in lines]

        def program(x, y, codes=codes):
            names = {
                "full": lambda c: rg.full_like(x, c),
                "expanded": lambda row: row[:, None].expand(x.shape),
                **{name: getattr(rg, name) for name in ("where", "maximum", "atan2")},
            }
            values = [x, y]
            for code, a, b, c in codes:
                values.append(eval(code, {**names, "a": values[a], "b": values[b], "c": c}))
            return values[-2:]

        inputs = [rg.tensor(rng.choice(specials(dtype), (300, 2))) for _ in range(2)]
        for found, expected in zip(rg.compile(program)(*inputs), program(*inputs), strict=True):
            assert_same_bits(found.numpy(), expected.numpy(), str(lines))


@MODES
@DTYPES
@pytest.mark.parametrize("zero", [0.0, -0.0])
def test_arithmetic_with_a_zero_follows_ieee_754(wrap, dtype, zero):
    def apply(x):
        return x + zero, zero + x, x - zero, zero - x, x * zero, x + -zero, x / 3, x * 1

    numbers = specials(dtype)
    with np.errstate(all="ignore"):
        expected = apply(numbers)
    for found, wanted in zip(wrap(apply)(rg.tensor(numbers)), expected, strict=True):
        assert_same_bits(found.numpy(), wanted)


@MODES
def test_a_zero_that_is_an_argument_or_is_guarded_keeps_its_sign(wrap):
    held = [0.0]
    angles = wrap(lambda x, given: (rg.atan2(x + given, -1.0), rg.atan2(x + held[0], -1.0)))
    for held[0] in 0.0, -0.0, 0.0:
        found = [angle.item() for angle in angles(rg.tensor(-0.0), held[0])]
        assert found == pytest.approx([math.copysign(math.pi, held[0])] * 2)


@MODES
def test_a_subnormal_guards_a_logarithm(wrap):
    logs = wrap(lambda x: (x.softmax(0) + 1e-40).log())(rg.tensor([0.0, 200.0]))
    assert logs.tolist() == pytest.approx([math.log(1e-40), 0], rel=1e-5)


@MODES
@pytest.mark.parametrize("length", [2, 64, 1000])
def test_each_term_of_a_sum_of_products_overflows_by_itself(wrap, length):
    x = rg.tensor([3e38] * (length // 2) + [-3e38] * (length // 2))
    assert wrap(lambda x, y: (x * y).sum())(x, rg.full_like(x, 2)).isnan()


PRODUCTS = {
    "one row": (rg.matmul, (1, 40), (40, 9)),
    "few columns": (lambda x, w: x @ w.T, (50, 64), (3, 64)),
    "tiles": (rg.matmul, (200, 96), (96, 72)),
    "deep": (rg.matmul, (16, 4000), (4000, 24)),
    "stack": (rg.matmul, (3, 20, 8), (3, 8, 17)),
    "convolution": (lambda x, w: F.conv2d(x, w, padding=1), (8, 8, 12, 12), (12, 8, 3, 3)),
    "depthwise": (lambda x, w: F.conv2d(x, w, groups=8), (2, 8, 6, 6), (8, 1, 3, 3)),
}


@flushes
@MODES
@DTYPES
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("name", PRODUCTS)
def test_products_take_subnormals_for_zero(name, threads, dtype, wrap, restored_threads):
    rg.set_num_threads(threads)
    (product, *shapes), least = PRODUCTS[name], np.finfo(dtype).smallest_normal
    for numbers in (1e30, least / 2), (least / 2, 1e30), (least, 1e-5):
        factors = [rg.tensor(np.full(*pair, dtype)) for pair in zip(shapes, numbers, strict=True)]
        assert not wrap(product)(*factors).numpy().any()
        # The threads that ran it keep subnormals in their next op.
        assert has_subnormals((rg.tensor(np.full(1 << 18, least, dtype)) / 2).amin())


@DTYPES
@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize("special", ["bias", "addend", "gate", "all"])
def test_what_is_fused_into_a_product_keeps_subnormals(name, special, dtype, two_threads):
    (product, *shapes), rng = PRODUCTS[name], np.random.default_rng(0)
    least = np.finfo(dtype).smallest_normal
    # Each sum is 0, or a few times the least normal number, in any order.
    x = rg.tensor((rng.random(shapes[0]) < 0.02).astype(dtype) * least)
    w = rg.tensor(rng.integers(-1, 2, shapes[1]).astype(dtype))
    shape = product(x, w).shape
    channels = (shape[1], 1, 1) if len(shape) == 4 else shape[-1:]

    def draw(part, shape):
        return rg.tensor(
            rng.choice(specials(dtype)[: 26 if special in (part, "all") else 2], shape)
        )

    def forward(x, w, bias, addend):
        return (product(x, w) + bias + addend).relu()

    def backward(x, w, gate):
        gate = gate.detach().requires_grad_()
        return rg.autograd.grad(gate.relu(), gate, product(x, w))[0]

    parts = draw("bias", channels), draw("addend", shape), draw("gate", shape)
    for function, given, title in (forward, parts[:2], "+add+relu"), (backward, parts[2:], "+gate"):
        compiled = rg.compile(function)
        assert_same_bits(compiled(x, w, *given).numpy(), function(x, w, *given).numpy())
        assert title in compiled.explain()


def test_a_pipeline_keeps_subnormals_between_its_products(two_threads):
    first, second = nn.Linear(64, 64), nn.Linear(64, 64)
    nn.init.constant_(first.weight, 1e-40), nn.init.constant_(first.bias, 2e-40)

    @rg.no_grad()
    def run(x):
        hidden = first(x).relu() * 0.5
        return hidden.log() + second(hidden * 1e30).tanh()

    compiled, x = rg.compile(run), rg.ones(4096, 64)
    np.testing.assert_allclose(compiled(x).numpy(), run(x).numpy(), rtol=1e-6)
    assert compiled(x).isfinite().all() and "slabs" in compiled.explain()


class Signed(optim.Optimizer):
    """An optimizer as a user writes one."""

    def __init__(self, params):
        super().__init__(params, {})
        for parameter in self.param_groups[0]["params"]:
            self.state[parameter]["mean"] = rg.zeros_like(parameter)

    @rg.no_grad()
    def step(self, closure=None):
        for parameter in self.param_groups[0]["params"]:
            mean = self.state[parameter]["mean"].mul_(0.6).add_(parameter.grad, alpha=0.4)
            parameter.sub_(mean.sign() * 1e-3)


OPTIMIZERS = {
    "SGD": lambda p: optim.SGD(p, 0.1, momentum=0.6),
    "SGD with decay": lambda p: optim.SGD(p, 0.4, weight_decay=1.0),
    "Nesterov": lambda p: optim.SGD(p, 0.3, momentum=0.3, weight_decay=1.0, nesterov=True),
    "RMSprop": lambda p: optim.RMSprop(p, alpha=0.6, momentum=0.6, centered=True),
    "Adagrad": lambda p: optim.Adagrad(p, 0.5, weight_decay=1.0),
    "Adadelta": lambda p: optim.Adadelta(p, rho=0.6),
    "Adam": lambda p: optim.Adam(p, betas=(0.6, 0.6)),
    "AMSGrad": lambda p: optim.AdamW(p, 0.4, (0.6, 0.6), weight_decay=1.0, amsgrad=True),
    "a subclass": Signed,
}


@flushes
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_no_state_of_an_optimizer_decays_into_subnormals(name):
    def train(wrap):
        weight = nn.Parameter(rg.linspace(-1, 1, 37))
        optimizer = OPTIMIZERS[name]([weight])

        @wrap
        def step(x):
            optimizer.zero_grad()
            (weight * x).sum().backward()
            optimizer.step()

        for count in range(260):
            step(rg.full((37,), float(count == 0)))
            state = [weight.detach(), *optimizer.state_dict()["state"].get(0, {}).values()]
            assert not any(map(has_subnormals, state)), count
        return state

    for found, expected in zip(train(rg.compile), train(lambda f: f), strict=True):
        assert_same_bits(found.numpy(), expected.numpy())


@MODES
def test_the_passes_inside_a_step_keep_subnormals(wrap):
    weight = nn.Parameter(rg.tensor([1e-20]))
    optimizer = optim.SGD([weight], 0.0)

    def closure():
        optimizer.zero_grad()
        loss = (weight * 1e-20).sum() + (weight * 1e-40).sum()
        loss.backward(rg.tensor(1e-20))
        return loss.detach()

    assert has_subnormals(wrap(lambda: optimizer.step(closure))()) and has_subnormals(weight.grad)
