"""Packed sequences, the weight norms, bags, NAdam, RAdam and `swa_utils` against PyTorch's, and
PyTorch's own through `replaygrad.torch`."""

import inspect
import operator

import numpy as np
import pytest
import torch
from bridge_pairs import agree
from test_optimizers_parity import Run, modes
from torch.nn.utils import rnn

import replaygrad as rg
import replaygrad.torch as rt
from layer_cases import IMAGES, INDICES, ROWS, SEQUENCES, Case
from op_table.check import assert_same, leaves, objective
from op_table.more_layers import ONCE_DIFFERENTIABLE, SIGNS
from op_table.row import Row

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")


def arrays(tensors):
    named = tensors.items() if isinstance(tensors, dict) else enumerate(tensors)
    return {name: tensor.detach().numpy().copy() for name, tensor in named}


@pytest.fixture
def doubles():
    """PyTorch keeps NAdam's product of momenta in its default dtype."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


RAW_CTC = Row(
    "ctc-raw",
    lambda lib, x, *rest: lib.nn.functional.ctc_loss(x, *rest),
    *next(row for row in ONCE_DIFFERENTIABLE if row.name == "ctc").inputs,
)


@pytest.mark.parametrize("row", [*ONCE_DIFFERENTIABLE, RAW_CTC], ids=lambda row: row.name)
def test_first_derivatives_are_pytorchs(row):
    def run(lib, wrap):
        def function(*tensors):
            objective(lib, output := row.function(lib, *tensors)).backward()
            return [output, *(x.grad for x in tensors if x.grad is not None)]

        return arrays(wrap(function)(*leaves(lib, row.arrays("float64"))))

    expected = run(torch, lambda f: f)
    for way in (rg, lambda f: f), (rg, rg.compile), (torch, rt.compile):
        assert_same(run(*way), expected)


PLACES = [[[1, 2], [0, 3]]]
LAYERS = [
    Case("EmbeddingBag", INDICES, 5, 3),
    Case("EmbeddingBag", INDICES, 5, 3, max_norm=1.0, mode="max", padding_idx=0),
    Case("LPPool1d", SEQUENCES, 2, 3, 2, True),
    Case("LPPool2d", IMAGES, 4, (2, 3)),
    Case("MaxUnpool1d", ((1, 2, 2), PLACES), 2),
    Case("MaxUnpool2d", ((1, 2, 2), [[[0, 3], [9, 14]]]), 2),
    Case("LocalResponseNorm", IMAGES, 3, 0.1),
    Case("ChannelShuffle", IMAGES, 2),
    Case("Softmax2d", IMAGES),
    Case("CircularPad1d", SEQUENCES, (2, 1)),
    Case("CircularPad2d", IMAGES, 2),
    Case("UpsamplingNearest2d", IMAGES, scale_factor=2),
    Case("UpsamplingBilinear2d", IMAGES, (7, 5)),
    Case("AlphaDropout", ROWS, 1.0),
    Case("FeatureAlphaDropout", IMAGES, 0.0),
    Case("RReLU", ROWS, 0.25, 0.25),
    Case("CTCLoss", ((4, 2, 3), [[1, 1], [0, 0]], [4, 3], [2, 1]), 2, "sum", True),
    Case("HingeEmbeddingLoss", ((3, 4), SIGNS.tolist()), 2.0),
    Case("SoftMarginLoss", ((3, 4), (3, 4)), reduction="none"),
    Case("MultiLabelSoftMarginLoss", ((3, 4), (3, 4)), reduction="sum"),
    Case("MultiMarginLoss", ((3, 4), [1, 0, 3]), 2, 0.5),
    Case("MultiLabelMarginLoss", ((4,), [3, 0, -1, 1])),
    Case("TripletMarginWithDistanceLoss", (ROWS,) * 3, swap=True),
]


@pytest.mark.parametrize("case", LAYERS, ids=repr)
def test_a_layer_gives_pytorchs_output_and_state(case):
    ours, theirs = case.build(rg).double(), case.build(torch).double()
    ours.load_state_dict(arrays(theirs.state_dict()))
    inputs = case.arrays()
    found, expected = (
        arrays([layer(*map(lib.tensor, inputs)), *layer.parameters()])
        for lib, layer in ((rg, ours), (torch, theirs))
    )
    assert_same(found, expected)


@pytest.mark.parametrize("name", sorted({f"nn.{case.name}" for case in LAYERS}))
def test_a_layer_takes_pytorchs_arguments(name):
    ours, theirs = (inspect.signature(operator.attrgetter(name)(lib)) for lib in (rg, torch))
    found, expected = ([(p.name, p.default) for p in x.parameters.values()] for x in (ours, theirs))
    assert found == (expected if name != "nn.Softmax2d" else [])


@pytest.mark.parametrize("kind", ["Conv1d", "ConvTranspose1d"])
@pytest.mark.parametrize("dim", [None, 0, 2, -1])
@pytest.mark.parametrize("norm", ["weight_norm", "spectral_norm"])
@pytest.mark.parametrize("home", ["nn.utils", "nn.utils.parametrizations"])
def test_a_normalized_layer_trains_as_pytorchs(home, norm, dim, kind):
    if (home, norm, dim) == ("nn.utils", "spectral_norm", -1):
        dim = 1  # PyTorch's hook takes no negative one.
    ours, theirs = (
        operator.attrgetter(f"{home}.{norm}")(lib)(getattr(lib.nn, kind)(4, 3, 2).double(), dim=dim)
        for lib in (rg, torch)
    )
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict(arrays(theirs.state_dict()))

    def train(lib, layer):
        optimizer = lib.optim.SGD(layer.parameters(), 0.01)
        for x in lib.tensor(np.sin(np.arange(60.0) ** 2).reshape(3, 4, 5)):
            optimizer.zero_grad()
            objective(lib, layer(x) + layer(x * x)).backward()
            optimizer.step()
        return arrays({"output": layer.eval()(x), **layer.state_dict()})

    assert_same(train(rg, ours), train(torch, theirs))


@modes
@pytest.mark.usefixtures("doubles")
@pytest.mark.parametrize("name", ["NAdam", "RAdam"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"betas": (0.5, 0.9), "eps": 1e-3, "weight_decay": 0.1, "maximize": True},
        {"betas": (0.9, 0.6), "weight_decay": 0.1, "decoupled_weight_decay": True},
    ],
    ids=str,
)
def test_updates_and_state_are_pytorchs(name, options, wrap):
    ours, theirs = Run(rg, name, options, wrap=wrap), Run(torch, name, options)
    np.testing.assert_allclose(ours.train(range(30)), theirs.train(range(30)), rtol=0, atol=1e-13)
    assert_same(*(arrays(run.optimizer.state_dict()["state"][1]) for run in (ours, theirs)))


@pytest.mark.parametrize("strategy", ["cos", "linear"])
@pytest.mark.parametrize("use_buffers", [False, True])
def test_weight_averaging_is_pytorchs(use_buffers, strategy):
    def run(lib):
        swa, x = lib.optim.swa_utils, lib.tensor(np.sin(np.arange(90.0) ** 2).reshape(6, 5, 3))
        model = lib.nn.BatchNorm1d(3).double()
        optimizer, averaged = (
            lib.optim.SGD(model.parameters(), 0.1),
            swa.AveragedModel(model, use_buffers=use_buffers),
        )
        scheduler = swa.SWALR(optimizer, 0.02, 4, strategy)
        for batch in x:
            objective(lib, model(batch)).backward()
            optimizer.step(), scheduler.step(), averaged.update_parameters(model)
        before = arrays({f"old {key}": value for key, value in averaged.state_dict().items()})
        swa.update_bn(x, averaged)
        return before | arrays(averaged.state_dict())

    assert_same(run(rg), run(torch))


@pytest.mark.parametrize("is_sorted", [False, True])
def test_a_packed_sequence_has_pytorchs_fields(is_sorted):
    rng = np.random.default_rng(0)
    for _ in range(20):
        x, lengths = rng.standard_normal((6, 5, 2)), rng.integers(1, 7, 5).tolist()
        lengths = sorted(lengths, reverse=True) if is_sorted else lengths

        def run(lib, x=x, lengths=lengths):
            utils = lib.nn.utils.rnn
            packed = utils.pack_padded_sequence(lib.tensor(x), lengths, enforce_sorted=is_sorted)
            results = *packed, *utils.pad_packed_sequence(packed, True, 2.0)
            return arrays([x for x in (*results, *utils.unpack_sequence(packed)) if x is not None])

        assert_same(run(rg), run(torch))


RECURRENT = {
    "lstm": lambda: torch.nn.LSTM(3, 4, 2, bidirectional=True, batch_first=True),
    "projected": lambda: torch.nn.LSTM(3, 4, proj_size=2, bias=False),
    "gru": lambda: torch.nn.GRU(3, 4, bidirectional=True),
    "rnn": lambda: torch.nn.RNN(3, 4, nonlinearity="relu"),
}


@pytest.mark.parametrize("is_captured", [False, True], ids=["argument", "captured"])
@pytest.mark.parametrize("name", RECURRENT)
def test_pytorchs_packed_layers_train_through_the_bridge(name, is_captured):
    def program(compile):
        layer, results, kept = RECURRENT[name]().double(), [], torch.tensor([2, 5, 1])
        optimizer = torch.optim.SGD(layer.parameters(), 0.1)

        @compile
        def step(x, lengths):
            optimizer.zero_grad()
            packed = rnn.pack_padded_sequence(x, kept if is_captured else lengths, True, False)
            output, state = layer(packed, layer(packed)[1])
            steps, found = rnn.pad_packed_sequence(output, batch_first=True, total_length=5)
            outputs = [steps, *state, output.data] if is_captured else [steps, *state]
            sum(objective(torch, each) for each in outputs).backward()
            optimizer.step()
            return outputs, found

        for lengths in ([2, 5, 1], [3, 3, 4], [1, 2, 1]):
            results.append(step(torch.randn(3, 5, 3).double(), torch.tensor(lengths)))
        return results, layer.state_dict()

    assert agree(program)[0].stats().traces == 1


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda packed: packed.data * 2, "use pad_packed_sequence"),
        (lambda packed: packed.data.sum(), "use pad_packed_sequence"),
        (lambda packed: torch.nn.functional.relu(packed.data), "use pad_packed_sequence"),
        (lambda packed: packed.batch_sizes[0], "use pad_packed_sequence"),
        (lambda packed: packed, "PackedSequenceOfVaryingLengths"),
    ],
)
def test_the_bridge_refuses_packed_data_whose_shape_follows_the_lengths(use, words):
    function = rt.compile(lambda x, lengths: use(rnn.pack_padded_sequence(x, lengths)))
    with pytest.raises(rt.TraceError, match=words):
        function(torch.ones(3, 2), torch.tensor([3, 1]))


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_pytorchs_embedding_bag_trains_through_the_bridge(mode):
    def program(compile):
        layer = torch.nn.EmbeddingBag(6, 3, 1.5, mode=mode, padding_idx=1).double()
        optimizer = torch.optim.RAdam(layer.parameters(), 0.1)

        @compile
        def step(indices, offsets):
            optimizer.zero_grad()
            objective(torch, output := layer(indices, offsets)).backward()
            optimizer.step()
            return output

        batches = [(torch.randint(6, (8,)), torch.tensor([0, i, 5]).int()) for i in range(4)]
        return [step(x.int(), offsets) for x, offsets in batches], layer.state_dict()

    agree(program)


class Stacked(torch.nn.GRU):
    def forward(self, input):
        return super().forward(input=input)[0]


WAYS_TO_PACK = {
    "narrow lengths": lambda x, n: rnn.pack_padded_sequence(x, lengths=n.int().cpu()),
    "listed lengths": lambda x, n: rnn.pack_padded_sequence(x, [2, 4, 1], enforce_sorted=False),
    "sequences": lambda x, n: rnn.pack_sequence([x[:3, 0], x[:2, 1]]),
}


@pytest.mark.parametrize("name", WAYS_TO_PACK)
def test_the_bridge_takes_each_way_to_pack(name):
    def program(compile):
        layer = torch.nn.utils.parametrizations.weight_norm(Stacked(2, 3), "weight_hh_l0").double()
        run = compile(lambda x, n: rnn.pad_packed_sequence(layer(WAYS_TO_PACK[name](x, n))))
        return [run(torch.randn(4, 3, 2).double(), torch.tensor([4, n, 1])) for n in (3, 1)]

    agree(program)


def test_the_bridge_refuses_a_packed_argument_to_a_layer():
    packed = rnn.pack_sequence([torch.ones(2, 3), torch.ones(1, 3)], enforce_sorted=False)
    with pytest.raises(rt.TraceError, match="cannot take a PackedSequence"):
        rt.compile(torch.nn.LSTM(3, 2))(packed)
