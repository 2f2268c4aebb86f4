"""Through `replaygrad.torch`, PyTorch's ops and layers give what they give in eager PyTorch."""

import copy
import functools
import runpy
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from bridge_pairs import agree, assert_close
from torch import distributions as D
from torch import nn
from torch.nn import functional as F

import replaygrad as rg
import replaygrad.torch as rt
from layer_cases import CASES
from op_table import ROWS
from op_table.check import assert_same, derivatives, leaves, objective, run_eagerly


@pytest.mark.filterwarnings(r"ignore:Using backward\(\) with create_graph=True")
@pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")
@pytest.mark.filterwarnings("ignore:index_reduce.. is in beta")
@pytest.mark.filterwarnings("ignore:This overload of|Using a non-tuple sequence")
@pytest.mark.parametrize("name", ROWS)
def test_row_gives_its_value_and_two_derivatives(name):
    row = ROWS[name]
    compiled = rt.compile(functools.partial(derivatives, torch, row))
    expected = run_eagerly(torch, row, row.arrays("float64"))
    compiled(*leaves(torch, row.arrays("float64", seed=1)))
    found = compiled(*leaves(torch, row.arrays("float64")))
    assert compiled.stats().traces == 1
    assert_same({key: value.detach().numpy() for key, value in found.items()}, expected)


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_compiled_layer_trains_and_evaluates(case):
    def program(compile):
        layer, results = compile(case.build(torch).double()), []
        for seed, is_training in enumerate([True, True, False]):
            inputs = leaves(torch, case.arrays(seed))
            output = layer.train(is_training)(*(given := [x.clone() for x in inputs]))
            objective(torch, output).backward()
            grads = [x.grad.clone() for x in (*inputs, *layer.parameters()) if x.requires_grad]
            results.append((output, given, grads, copy.deepcopy(layer.state_dict())))
        return results

    agree(program)


def padding(length=5):
    return torch.arange(length) >= torch.tensor([[length], [3], [4]])


def encoder(**options):
    layer = nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True, **options)
    return nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)


LAYERS = {
    "lstm": (lambda: nn.LSTM(4, 3, 2, bidirectional=True, batch_first=True), lambda m, x: m(x)),
    "projected": (lambda: nn.LSTM(4, 3, proj_size=2, bias=False), lambda m, x: m(x[0])),
    "gru": (lambda: nn.GRU(4, 4, 2), lambda m, x: m(x, x[:2] * 2)),
    "rnn": (lambda: nn.RNN(4, 3, nonlinearity="relu"), lambda m, x: m(x)),
    "lstm cell": (lambda: nn.LSTMCell(4, 3), lambda m, x: m(x[1], m(x[0]))),
    "gru cell": (lambda: nn.GRUCell(4, 3, bias=False), lambda m, x: m(x[1], m(x[0]))),
    "rnn cell": (lambda: nn.RNNCell(4, 3), lambda m, x: m(x[0, 0])),
    "attention": (lambda: nn.MultiheadAttention(4, 2, add_bias_kv=True), lambda m, x: m(x, x, x)),
    "cross attention": (
        lambda: nn.MultiheadAttention(4, 2, kdim=2, vdim=3, batch_first=True),
        lambda m, x: m(x, x[..., :2], x[..., :3], padding(), average_attn_weights=False),
    ),
    "encoder": (encoder, lambda m, x: m(x, src_key_padding_mask=padding())),
    "causal": (
        lambda: encoder(norm_first=True, activation="gelu"),
        lambda m, x: m(x, nn.Transformer.generate_square_subsequent_mask(5, dtype=x.dtype)),
    ),
    "transformer": (
        lambda: nn.Transformer(4, 2, 1, 1, 8, 0.0, batch_first=True),
        lambda m, x: m(x, x[:, :3] * 2),
    ),
    "weight norm": (
        lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 3)),
        lambda m, x: m(x),
    ),
    "spectral norm": (
        lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(4, 3)),
        lambda m, x: m(x),
    ),
    "older weight norm": (lambda: nn.utils.weight_norm(nn.Conv1d(5, 3, 2)), lambda m, x: m(x)),
    "older spectral norm": (lambda: nn.utils.spectral_norm(nn.Linear(4, 3)), lambda m, x: m(x)),
    "cumulative norm": (lambda: nn.BatchNorm1d(5, momentum=None), lambda m, x: m(x)),
    "other weights": (
        lambda: nn.Linear(4, 3),
        lambda m, x: torch.func.functional_call(m, {"weight": m.weight.sin()}, x),
    ),
    "decomposed": (lambda: nn.Sequential(nn.Linear(4, 4), nn.LPPool1d(2, 2)), lambda m, x: m(x)),
}


@pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")
@pytest.mark.parametrize("name", LAYERS)
def test_layer_with_private_functions_trains_and_evaluates(name):
    make, call = LAYERS[name]

    def program(compile):
        layer = make().double()
        optimizer, forward = (
            torch.optim.SGD(layer.parameters(), 0.1),
            compile(lambda x: call(layer, x)),
        )

        @compile
        def step(x):
            optimizer.zero_grad()
            outputs = torch.utils._pytree.tree_leaves(call(layer, x))
            sum(objective(torch, output) for output in outputs).backward()
            optimizer.step()
            return outputs

        results = [step(torch.randn(3, 5, 4).double()) for _ in range(3)]
        layer.eval()
        with torch.no_grad():
            return results, forward(torch.randn(3, 5, 4).double()), layer.state_dict()

    agree(program)


ADAPTED = {
    "scales for each": lambda x: torch._foreach_addcdiv(
        *([*part] for part in x.detach().view(3, 2, 2)), torch.tensor([2.0, 3.0])
    ),
    "bound for each": lambda x: (y := [x.detach() * 1], torch._foreach_maximum_(y, 0.5))[0],
    "histogram": lambda x: torch.histc(x.detach(), 4, -1, 1),
    "unused addend": lambda x: torch.addmv(torch.full((3,), torch.nan).double(), x, x[0], beta=0),
    "long shifts": lambda x: (
        (x * 9).long() >> torch.tensor([1, 62, 63, 64]),
        torch.scalar_tensor(2**53 + 1, dtype=torch.int64),
    ),
    "memory": lambda x: (x.stride(), x.nbytes, torch.tensor(np.int16(3))),
    "aliases": lambda x: (x.greater(0), torch.true_divide(x, 2), torch.special.expit(x), x.sgn()),
    "in place": lambda x: (
        x.clone().tan_(),
        x.clone().gt_(0),
        F.relu_(x.clone()),
        x.clone().atan2_(x),
    ),
    "list of indices": lambda x: x[[torch.tensor([1, 0]), [0, 2]]],
    "reshaped in place": lambda x: (x * 2).unsqueeze_(0).transpose_(0, 2).squeeze_(),
    "composed": lambda x: (
        x.deg2rad(),
        x.fliplr(),
        torch.rsub(x, 1, alpha=2),
        x.detach().aminmax(dim=1),
    ),
    "products": lambda x: (torch.tensordot(x, x, ([0], [0])), torch.linalg.multi_dot([x, x.T, x])),
    "vectors": lambda x: (torch.addmv(x[:, 0], x, x[0], beta=2), torch.linalg.vecdot(x, x)),
    "split": lambda x: (
        *x.tensor_split(3, 1),
        *x.tensor_split([1, 3], 1),
        *x.split_with_sizes([1, 2]),
    ),
    "masked scatter": lambda x: x.masked_scatter(x > 0, x * 3),
    "index put": lambda x: x.index_put((torch.tensor([0, 0, 2]),), x * 2, accumulate=True),
    "diff": lambda x: torch.diff(x, prepend=x[:, :1] * 2),
    "int32 results": lambda x: (
        x.detach().frexp(),
        torch.bucketize(x.detach(), torch.tensor([0.0, 1.0]).double(), out_int32=True),
    ),
    "isin": lambda x: torch.isin((x * 2).long(), torch.tensor([0, 1])),
    "ranks": lambda x: (
        torch.atleast_3d(x[0]),
        *torch.atleast_2d(x[0, 0], x),
        x.take(torch.tensor([5])),
    ),
    "padding": lambda x: nn.utils.rnn.pad_sequence([x, x[:1]], True, -1.0),
    "for each": lambda x: torch._foreach_addcmul([x, x[0]], [x, x[1]], [x, x[2]], 0.5),
    "out": lambda x: torch.add(x.detach(), 1, out=torch.empty_like(x)),
    "constructors": lambda x: (
        torch.Tensor([1, 2]),
        torch.LongTensor(2).zero_(),
        x.new([3]),
        x.new_ones(2),
    ),
    "conversions": lambda x: (
        x.type(torch.FloatTensor),
        x.to("cpu", torch.int64),
        x.type(),
        x.to(x > 0),
    ),
    "unknown factory": lambda x: x * torch.hann_window(4, dtype=x.dtype),
    "questions": lambda x: (
        x.device,
        x.dtype,
        x.size(),
        x.is_cuda,
        x.T.is_contiguous(),
        type(x) is torch.Tensor,
    ),
    "channels last": lambda x: (
        x[None, None]
        .expand(2, 2, 3, 4)
        .to(memory_format=torch.channels_last)
        .permute(0, 2, 3, 1)
        .view(-1)
    ),
    "view of other strides": lambda x: (x.T * 2).T.view(-1),
    "named results": lambda x: (x.max(1).indices, x.topk(2), x.sort().values),
    "checkpoint": lambda x: torch.utils.checkpoint.checkpoint(torch.sin, x, use_reentrant=False),
    "layer made inside": lambda x: nn.MSELoss()(nn.Softmax(1)(x), x),
}


@pytest.mark.parametrize("name", ADAPTED)
@pytest.mark.filterwarnings("ignore:Using a non-tuple sequence")
def test_adapted_call_gives_pytorchs_result_and_gradient(name):
    def program(compile):
        function, results = compile(ADAPTED[name]), []
        for _ in range(2):
            x = torch.randn(3, 4, dtype=torch.float64, requires_grad=True)
            outputs = torch.utils._pytree.tree_leaves(function(x))
            tracked = [y for y in outputs if getattr(y, "requires_grad", False)]
            if tracked:
                sum(objective(torch, y) for y in tracked).backward()
            results.append((outputs, x.grad))
        return results

    assert agree(program)[0].stats().traces == 1


DISTRIBUTIONS = {
    "normal": lambda x: D.Normal(x, x.exp()),
    "categorical": lambda x: D.Categorical(logits=x),
    "one hot": lambda x: D.OneHotCategorical(x.softmax(-1)),
    "bernoulli": lambda x: D.Bernoulli(logits=x),
    "uniform": lambda x: D.Uniform(x - 9, x + 9),
    "laplace": lambda x: D.Laplace(x, 2.0),
    "exponential": lambda x: D.Exponential(x.exp()),
    "log normal": lambda x: D.LogNormal(x, 0.5),
    "gumbel": lambda x: D.Gumbel(x, 0.5),
    "independent": lambda x: D.Independent(D.Normal(x, 1.0), 1),
    "squashed": lambda x: D.TransformedDistribution(D.Normal(x, 0.3), D.TanhTransform()),
    "mixture": lambda x: D.MixtureSameFamily(D.Categorical(logits=x), D.Normal(x, 1.0)),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_distribution_has_pytorchs_density_and_draws_like_it(name):
    make = DISTRIBUTIONS[name]
    torch.manual_seed(0)
    x = torch.randn(3, 4, dtype=torch.float64, requires_grad=True) / 2
    drawn, expected = rt.compile(lambda x: make(x).sample((4000,)))(x), make(x).sample((4000,))
    assert (drawn.shape, drawn.dtype) == (expected.shape, expected.dtype)
    error = (drawn.double().mean(0) - expected.double().mean(0)).abs()
    assert (error < 0.12 * expected.double().std(0)).all()

    def density(x, value):
        log_prob = make(x).log_prob(value)
        return log_prob, torch.autograd.grad(log_prob.sum(), x)

    assert_close(rt.compile(density)(x, drawn[0]), density(x, drawn[0]))


def test_a_returned_distribution_and_a_divergence_are_pytorchs():
    def program(compile):
        function = compile(
            lambda x: (p := D.Normal(x, 2.0), D.kl_divergence(p, D.Normal(0.0, 1.0)))
        )
        normal, divergence = function(torch.randn(3))
        return normal.entropy(), normal.log_prob(divergence)

    agree(program)


def test_a_distribution_validates_on_each_call():
    entropy = rt.compile(lambda scale: D.Normal(0.0, scale).entropy())
    entropy(torch.ones(2))
    with pytest.raises(ValueError, match="outside its support"):
        entropy(-torch.ones(2))


INTEGER_OPS = {
    "wide numbers": lambda x: (x > 300, x == -156, x // 300, x.any(), x.all(0)),
    "arithmetic": lambda x: (x * 77 + 100, x - 120, -x, x // 3, x % 5, x / 2, x * 0.5),
    "bits": lambda x: (~x, x & 6, x << 5, x >> 1),
    "reductions": lambda x: (
        x.sum(),
        x.max(),
        x.max(0),
        x.argmax(),
        x.cumsum(0),
        x.sort(),
        (x > 9).sum(),
    ),
    "promotion": lambda x: (x + torch.tensor(3), x + torch.ones(4, dtype=torch.int16), x + (x > 9)),
    "moving": lambda x: (x[1:], x.T, torch.cat([x, x]), x.where(x > 9, 0), x.clone(), x[[1, 0]]),
    "casts": lambda x: (
        (x.long() * 99).to(torch.int8),
        (x * 1.5).int(),
        x.float(),
        x.bool(),
        x.short(),
    ),
    "making": lambda x: (
        torch.zeros_like(x),
        x.new_full((2,), 3),
        torch.arange(3, dtype=torch.int16),
    ),
    "writes": lambda x: (x.mul_(9), x[0].add_(100), x.dtype, x.element_size()),
}


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64])
@pytest.mark.parametrize("name", INTEGER_OPS)
def test_integers_keep_their_width(name, dtype):
    def program(compile):
        function, inputs = (
            compile(INTEGER_OPS[name]),
            torch.randperm(24).mul(5).to(dtype).view(2, 3, 4),
        )
        return [
            torch.utils._pytree.tree_map(lambda y: copy.deepcopy(y), function(x)) for x in inputs
        ], inputs

    agree(program)


@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint32, torch.uint64, torch.bool])
def test_other_integers_pass_in_and_out(dtype):
    agree(lambda compile: compile(lambda x: (x.float() / 2, x[1:]))(torch.arange(4).to(dtype)))


def test_each_width_has_its_own_plan():
    function = rt.compile(lambda x: x * 2)
    for dtype in (torch.int64, torch.uint8, torch.int8, torch.int64):
        x = torch.tensor([100], dtype=dtype)
        assert_close(function(x), x * 2)


def test_arrays_and_lists_become_pytorchs_tensors():
    def program(compile):
        function = compile(
            lambda a, b, c: (torch.from_numpy(a) * 2, torch.as_tensor(b).sum(), torch.tensor(c))
        )
        rng = np.random.default_rng(0)
        return [
            function(
                rng.integers(255, size=3, dtype="u1"), rng.random(2), list(rng.random(2).tolist())
            )
            for _ in range(3)
        ]

    assert agree(program)[0].stats().traces == 1


def test_pytorchs_default_dtype_holds():
    function = rt.compile(lambda x: (x / 2, torch.ones(1)))
    try:
        for dtype in (torch.float32, torch.float64):
            torch.set_default_dtype(dtype)
            assert [y.dtype for y in function(torch.arange(2))] == [dtype] * 2
    finally:
        torch.set_default_dtype(torch.float32)
    assert rg.get_default_dtype() is rg.float32


def test_pytorchs_precision_selects_a_plan():
    layers = nn.Linear(8, 8), nn.Conv1d(8, 8, 1)

    def rounding():
        compiled = [rt.compile(layer) for layer in layers]
        assert [layer(torch.ones(8, 8)).dtype for layer in compiled] == [torch.float32] * 2
        return ["matrix unit" in layer.explain() for layer in compiled]

    assert rounding() == [False, False]
    with torch.autocast("cpu"):
        assert rounding() == [True, True]
    function = rt.compile(layers[0])
    function(torch.ones(8))
    try:
        torch.set_float32_matmul_precision("medium")
        assert rounding() == [True, False]
        function(torch.ones(8))
    finally:
        torch.set_float32_matmul_precision("highest")
    assert "matmul precision changed" in function.explain()


def test_pytorchs_generators_seed_the_draws():
    own = torch.Generator()
    draw = rt.compile(lambda: (F.dropout(torch.ones(64)), torch.randn(3, generator=own)))

    def run(seed):
        torch.manual_seed(seed)
        own.manual_seed(7)
        return [[tensor.tolist() for tensor in draw()] for _ in range(20)]

    state, first = rg.get_rng_state().tolist(), run(0)
    assert len({str(each) for each in first}) == 20
    assert run(0) == first
    assert [(a[0] == b[0], a[1] == b[1]) for a, b in zip(run(1), first, strict=True)] == [
        (False, True)
    ] * 20
    assert (draw.stats().traces, rg.get_rng_state().tolist()) == (1, state)


SOBOL = torch.quasirandom.SobolEngine(2)


def branching(x):
    return x if x.sum() > 0 else -x


def leaves_grad_mode_off(x):
    torch.set_grad_enabled(False)


REFUSED = {
    "function": (lambda x: torch.fft.rfft(x), "no torch.fft.rfft"),
    "inner function": (
        lambda x: F.fractional_max_pool2d(x[None, None], 1, output_size=1),
        "fractional_max_pool2d",
    ),
    "method": (lambda x: x.data_ptr(), "no torch.Tensor.data_ptr"),
    "strides": (lambda x: (x.T * 2).as_strided((2,), (1,)), "as_strided of a tensor that is comp"),
    "dtype": (lambda x: x.half(), "no torch.float16"),
    "device": (lambda x: x.to("cuda"), "not on cuda"),
    "factory's device": (lambda x: torch.ones(1, device="meta"), "not on meta"),
    "argument": (
        lambda x: F.embedding(x.long(), x, sparse=True),
        "this call of torch.nn.functional.embedding",
    ),
    "transform": (lambda x: torch.func.functionalize(torch.sin)(x), "functionalize"),
    "seeding": (lambda x: torch.manual_seed(0), "manual_seed"),
    "branch": (branching, "has no value"),
    "branch on a draw": (lambda x: x if torch.rand(()) < 0.5 else -x, "has no value"),
    "state of its own": (lambda x: x * SOBOL.draw(1), "SobolEngine.draw"),
    "mode": (leaves_grad_mode_off, "grad mode switched"),
    "our op": (lambda x: rg.sin(x), "PyTorch's tensors and layers alone"),
    "our tensor": (lambda x: torch.cat([x, rg.ones(2, 2)]), "PyTorch's tensors and layers alone"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_we_lack_is_refused_by_name_and_line(name):
    function, words = REFUSED[name]
    with pytest.raises(rt.TraceError, match=rf"(?s){words}.*at .*test_bridge_ops.py:\d+"):
        rt.compile(function)(torch.ones(2, 2))
    assert torch.is_grad_enabled()
    assert (torch.ones(1) + 1).tolist() == [2]


@pytest.mark.filterwarnings("ignore:This overload of|Using a non-tuple sequence")
def test_older_forms_of_a_call_and_losses_that_broadcast_follow_pytorch():
    def program(compile):
        function = compile(lambda x: F.mse_loss(x.clone().add_(2, x).addcmul_(3, x, x)[:, None], x))
        with pytest.warns(UserWarning, match="broadcast"):
            return function(torch.randn(3))

    agree(program)


def test_attributes_of_an_argument_are_read_and_set():
    def scaled(x):
        x.seen = True
        return x * getattr(x, "scale", 1.0) * isinstance(x, nn.Parameter)

    def program(compile):
        function, given = (
            compile(scaled),
            [torch.ones(1), *(nn.Parameter(torch.ones(1)) for _ in "abc")],
        )
        given[2].scale = 3.0
        return [(function(x), x.seen) for x in given]

    agree(program)


def test_a_call_that_pytorch_refuses_raises_pytorchs_error():
    with pytest.raises(RuntimeError, match="mat1 and mat2 shapes cannot be multiplied"):
        rt.compile(nn.Linear(3, 2))(torch.ones(2, 2))


def test_the_code_on_the_page_runs(capsys):
    page = (Path(__file__).parents[2] / "docs/pytorch.md").read_text("utf-8")
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        exec(page.partition("```py\n")[2].partition("```")[0], {"__name__": "page"})
    first, second = map(float, capsys.readouterr().out.split())
    assert second < first


def test_the_page_lists_what_the_table_covers():
    docs = Path(__file__).parents[2] / "docs"
    script = runpy.run_path(str(docs / "make_torch_coverage.py"))
    assert (docs / "torch-coverage.md").read_text("utf-8") == "\n".join(script["lines"]())
