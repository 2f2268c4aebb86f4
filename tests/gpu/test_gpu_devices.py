"""Where tensors are, how they move, and what cannot be mixed."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import replaygrad as rg

GRID = np.arange(12, dtype=np.float32).reshape(3, 4)


def gpu(data, **options):
    return rg.tensor(data, device="gpu", **options)


def read(tensor):
    assert tensor.device == rg.device("gpu")
    return tensor.numpy()


@pytest.mark.parametrize("dtype", [rg.float32, rg.int64, rg.bool])
@pytest.mark.parametrize(
    "view", [lambda x: x, lambda x: x.T[1:], lambda x: x[1, 2], lambda x: x[:0]]
)
def test_a_tensor_goes_there_and_back(dtype, view):
    host = (rg.tensor(GRID) - 6).to(dtype)
    for there in (view(host).to("gpu"), view(host.to(rg.device("gpu:0")))):
        assert (there.device.type, there.dtype) == ("gpu", dtype)
        assert there.cpu().device.type == "cpu"
        assert_array_equal(there.cpu().numpy(), view(host).numpy())


def test_to_copies_only_if_it_must():
    x = gpu(GRID)
    assert x.to("gpu") is x
    assert x.to(x) is x
    x.to("gpu", copy=True).zero_()
    x.cpu().zero_()
    assert_array_equal(read(x), GRID)


def test_to_changes_dtype_and_device_at_once():
    doubles = rg.tensor(GRID, dtype=rg.float64)
    assert_array_equal(read(doubles.to("gpu", rg.float32)), GRID)
    assert_array_equal(read(doubles.type_as(gpu(GRID))), GRID)
    assert rg.equal(gpu(GRID).to("cpu", rg.float64), doubles)


MAKERS = {
    "zeros": lambda **on: rg.zeros(2, 3, **on),
    "ones": lambda **on: rg.ones(2, dtype=rg.bool, **on),
    "empty": lambda **on: rg.empty(0, 3, **on),
    "full": lambda **on: rg.full((2,), -7, **on),
    "arange": lambda **on: rg.arange(0, 1, 0.1, **on),
    "linspace": lambda **on: rg.linspace(0, 1, 7, **on),
    "eye": lambda **on: rg.eye(3, **on),
    "as_tensor": lambda **on: rg.as_tensor(GRID, **on),
    "zeros_like": lambda **on: rg.zeros_like(rg.ones(2), **on),
    "inherited": lambda **on: rg.full_like(rg.ones(2, **on), 3),
    "new_ones": lambda **on: rg.ones(1, **on).new_ones(3),
    "new_tensor": lambda **on: rg.ones(1, **on).new_tensor(np.array([0.1])),
    "of_a_tensor": lambda **on: rg.tensor(rg.ones(2, **on)),
    "of_tensors": lambda **on: rg.tensor([rg.ones((), **on), rg.zeros((), **on)]),
    "between_tensors": lambda **on: rg.linspace(rg.zeros((), **on), 2, 5, **on),
    "causal_mask": lambda **on: rg.nn.Transformer.generate_square_subsequent_mask(3, **on),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_tensors_are_made_on_the_device_that_is_named(make):
    assert make().device.type == "cpu"
    assert_array_equal(read(make(device="gpu")), make().numpy(), strict=True)


@pytest.mark.parametrize(("home", "away"), [("cpu", "gpu"), ("gpu", "cpu")])
def test_gradients_flow_back_to_the_device_of_the_leaf(home, away):
    x = rg.tensor([1.0, 2.0], device=home, requires_grad=True)
    (first,) = rg.autograd.grad((x.to(away) ** 3).sum(), x, create_graph=True)
    first.sum().backward()
    assert first.device == x.grad.device == x.device
    assert (first.tolist(), x.grad.tolist()) == ([3, 12], [6, 12])


def test_a_number_on_the_cpu_mixes_and_keeps_its_gradient_there():
    scale = rg.tensor(2.0, dtype=rg.float64, requires_grad=True)
    product = gpu(GRID) * scale
    product.backward(np.ones(GRID.shape))
    assert_array_equal(read(product), GRID * 2)
    assert (scale.grad.device.type, scale.grad.dtype, scale.grad.item()) == ("cpu", rg.float64, 66)


class Halves(rg.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x, x * 3

    @staticmethod
    def backward(ctx, by_square, by_triple):
        return by_square * 2 * ctx.saved_tensors[0] + by_triple * 3


@pytest.mark.parametrize("mode", [lambda f: f, rg.compile], ids=["eager", "compiled"])
def test_a_custom_function_gets_its_unused_gradients_on_the_gpu(mode):
    slope = mode(lambda x: rg.autograd.grad(Halves.apply(x)[0].sum(), x)[0])
    assert_array_equal(read(slope(gpu(GRID, requires_grad=True))), 2 * GRID)


def test_gradcheck_works_but_advises_the_cpu():
    x = gpu([0.5, 1.0], requires_grad=True)
    with pytest.warns(UserWarning, match="on the CPU"):
        assert rg.autograd.gradcheck(rg.square, x, eps=2**-6)


@pytest.mark.parametrize(("home", "away"), [("cpu", "gpu"), ("gpu", "cpu")])
def test_a_write_from_the_other_device_leaves_the_tensor_where_it_is(home, away):
    x = rg.zeros(3, 4, dtype=rg.float64 if home == "cpu" else rg.float32, device=home)
    column = x[:, 1]
    x.copy_(rg.tensor(GRID, device=away))
    x[0] = rg.full((4,), 7, device=away)
    x[1].fill_(rg.tensor(9.0, device=away))
    x[2] += np.full(4, 0.5)
    assert x.device.type == column.device.type == home
    assert column.tolist() == [7, 9, 9.5]


INDICES = {
    "positions": np.array([2, -1, 0]),
    "rows": np.array([True, False, True]),
    "elements": GRID % 3 == 0,
    "number": np.array(1),
}


@pytest.mark.filterwarnings("ignore:this list of tensors or lists is one index")
@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, rg.tensor, gpu])
@pytest.mark.parametrize("index", INDICES.values(), ids=INDICES)
@pytest.mark.parametrize("value", [-1, rg.tensor(-1.0)])
def test_an_index_may_be_on_either_device(form, index, value):
    x, expected = gpu(GRID), GRID.copy()
    assert_array_equal(read(x[form(index)]), GRID[index])
    x[form(index)], expected[index] = value, -1
    assert_array_equal(read(x), expected)


def test_a_compiled_function_takes_an_index_on_the_cpu():
    pick = rg.compile(lambda x, rows: x[rows])
    for rows in ([0, 2], [1, 1]):
        assert_array_equal(read(pick(gpu(GRID), rg.tensor(rows))), GRID[rows])


COPIES = {"pickle": lambda x: pickle.loads(pickle.dumps(x)), "deepcopy": copy.deepcopy}


@pytest.mark.parametrize("copied", COPIES.values(), ids=COPIES)
def test_a_copy_stays_on_the_gpu_and_shares_nothing(copied):
    weight = rg.nn.Parameter(gpu(GRID).T)
    twin = copied(weight)
    weight.detach().zero_()
    assert type(twin) is rg.nn.Parameter
    assert twin.requires_grad
    assert_array_equal(read(twin), GRID.T)
    assert copied(weight.device) == weight.device


@pytest.mark.parametrize("copied", COPIES.values(), ids=COPIES)
def test_a_copied_generator_keeps_its_device_and_its_place(copied):
    generator = rg.Generator("gpu").manual_seed(3)
    rg.rand(2, device="gpu", generator=generator)
    twin = copied(generator)
    assert twin.device.type == "gpu"
    assert rg.equal(*(rg.rand(5, device="gpu", generator=g) for g in (generator, twin)))


def test_numpy_and_dlpack_get_a_copy_on_the_host():
    x = gpu(GRID)
    assert_array_equal(np.asarray(x), GRID)
    assert_array_equal(np.from_dlpack(x), GRID)
    assert_array_equal(read(rg.from_dlpack(x)), GRID)


def test_repr_names_the_device():
    shown = repr(gpu([1.5], requires_grad=True))
    assert shown == "tensor([1.5], device='gpu', requires_grad=True)"


MIXED, DOUBLE, WIDE = "on the GPU.*on the CPU", "no float64", "32 bits"
REFUSED = {
    "add": (lambda: gpu(GRID) + rg.tensor(GRID), MIXED),
    "add_": (lambda: gpu(GRID).add_(rg.tensor(GRID)), MIXED),
    "add_ on the CPU": (lambda: rg.tensor(GRID).add_(gpu(GRID)), MIXED),
    "matmul": (lambda: rg.tensor(GRID) @ gpu(GRID).T, MIXED),
    "cat": (lambda: rg.cat([gpu(GRID), rg.tensor(GRID)]), MIXED),
    "layer": (lambda: rg.nn.Linear(4, 2)(gpu(GRID)), MIXED),
    "index": (lambda: rg.tensor(GRID)[gpu([0])], MIXED),
    "mask": (lambda: rg.tensor(GRID)[gpu(GRID > 3)], MIXED),
    "double": (lambda: gpu(GRID).double(), DOUBLE),
    "to": (lambda: rg.ones(2, dtype=rg.float64).to("gpu"), DOUBLE),
    "zeros": (lambda: rg.zeros(2, dtype=rg.float64, device="gpu"), DOUBLE),
    "rand": (lambda: rg.rand(2, dtype=rg.float64, device="gpu"), DOUBLE),
    "upload": (lambda: gpu([2**31]), WIDE),
    "full": (lambda: rg.full((2,), -(2**40), device="gpu"), WIDE),
    "product": (lambda: gpu([2**20]) * gpu([2**20]), WIDE),
    "sum": (lambda: gpu([2**30] * 3).sum(), WIDE),
    "long": (lambda: gpu([1e12]).long(), WIDE),
    "randint": (lambda: rg.randint(2**40, (9,), device="gpu"), WIDE),
}


@pytest.mark.parametrize(("action", "cause"), REFUSED.values(), ids=REFUSED)
def test_what_the_gpu_cannot_do_is_refused_with_the_cause(action, cause):
    with pytest.raises(rg.DeviceError, match=cause):
        action()
    assert gpu([2**31 - 1, -(2**31)]).tolist() == [2**31 - 1, -(2**31)]


def filled(init, *args):
    return lambda on: getattr(rg.nn.init, init)(rg.nn.Parameter(rg.empty(6, 4, device=on)), *args)


def weights(on):
    return rg.tensor([[0, 1, 0, 2, 5, 0], [3, 0, 0, 1, 1, 1.0]], device=on)


DRAWS = {
    "rand": lambda on: rg.rand(7, 11, device=on),
    "randn": lambda on: rg.randn(77, device=on),
    "randint": lambda on: rg.randint(-5, 1000, (77,), device=on),
    "normal": lambda on: rg.normal(weights(on), 2),
    "normal of numbers": lambda on: rg.normal(1, 2, (9,), device=on),
    "bernoulli": lambda on: (weights(on) / 5).bernoulli(),
    "bernoulli_": lambda on: rg.empty(77, dtype=rg.bool, device=on).bernoulli_(0.3),
    "exponential_": lambda on: rg.empty(77, device=on).exponential_(2),
    "random_": lambda on: rg.empty(77, device=on).random_(3, 9),
    "multinomial": lambda on: weights(on).multinomial(500, replacement=True),
    "multinomial once each": lambda on: weights(on).multinomial(3),
    "dropout": lambda on: rg.nn.functional.dropout(rg.ones(77, device=on)),
    "gumbel_softmax": lambda on: rg.nn.functional.gumbel_softmax(weights(on), hard=True),
    "Normal": lambda on: rg.distributions.Normal(np.zeros(6, "f"), weights(on) + 1).sample((2,)),
    "Uniform": lambda on: rg.distributions.Uniform(-1, weights(on)).sample((2,)),
    "Bernoulli": lambda on: rg.distributions.Bernoulli(logits=weights(on)).sample((5,)),
    "Categorical": lambda on: rg.distributions.Categorical(weights(on)).sample((9,)),
    "dirac_": lambda on: rg.nn.init.dirac_(rg.empty(4, 2, 3, device=on), 2),
    "sparse_": filled("sparse_", 0.5),
    **{
        init: filled(init)
        for init in ("eye_", "kaiming_uniform_", "orthogonal_", "trunc_normal_", "xavier_normal_")
    },
}


COMPILED = ["normal", "exponential_", "multinomial", "multinomial once each", "Normal", "Bernoulli"]


@pytest.mark.parametrize(
    ("name", "is_compiled"),
    [*((name, False) for name in DRAWS), *((name, True) for name in COMPILED)],
)
def test_one_seed_gives_the_numbers_of_the_cpu(name, is_compiled):
    rg.manual_seed(0)
    expected = [DRAWS[name]("cpu").numpy() for _ in range(3)]
    draw = rg.compile(DRAWS[name]) if is_compiled else DRAWS[name]
    rg.manual_seed(0)
    for numbers in expected:
        found = read(draw("gpu"))
        assert found.dtype == numbers.dtype
        assert_allclose(found, numbers, 2e-5, 2e-5)


def test_randperm_is_a_new_permutation_each_time():
    first, second = (read(rg.randperm(300, device="gpu")) for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(300))
    assert (first != second).any()


def test_multinomial_never_draws_a_weight_of_zero():
    shares = np.random.default_rng(0).random(70_000, np.float32) * 1e38
    shares[::2] = shares[-9:] = 0
    assert shares[read(gpu(shares).multinomial(100_000, replacement=True))].all()


def test_multinomial_reaches_each_of_millions_of_categories_alike():
    count, draws = 2**22, 100_000
    rg.manual_seed(0)
    found = read(rg.ones(count, device="gpu").multinomial(draws, replacement=True))
    for bit in range(22):
        assert abs((found >> bit & 1).mean() - 0.5) < 2.5 / draws**0.5
    rg.manual_seed(0)
    assert abs(found - rg.ones(count).multinomial(draws, replacement=True).numpy()).max() <= 1


def test_multinomial_reaches_weights_that_a_float32_total_would_absorb():
    shares, draws = np.full(2**20 + 3, 1e-8, np.float32), 200_000
    shares[0], shares[1::2] = 1, 3e-8
    found = read(gpu(shares).multinomial(draws, replacement=True))
    small = found[found > 0]
    assert_allclose(len(small) / draws, 1 - 1 / shares.sum(dtype=float), rtol=0.07)
    assert_allclose((small % 2).mean(), 0.75, atol=0.03)


def test_the_least_exponential_draws_do_not_tie():
    least = np.sort(read(rg.empty(2**22, device="gpu").exponential_()))[:200]
    assert len(set(least)) == 200 and least[0] > 0


def test_a_quotient_of_equals_is_one_however_it_is_rounded():
    numbers = gpu(np.arange(1, 2000, dtype=np.float32))
    for mode in None, "trunc", "floor":
        assert (read(rg.div(numbers, numbers.clone(), rounding_mode=mode)) == 1).all()
