"""A packed batch gives what its sequences give one by one, and one plan serves all its lengths."""

import copy
import pickle

import numpy as np
import pytest

import replaygrad as rg
from replaygrad import nn
from replaygrad.nn.utils import rnn

LAYERS = {
    "rnn": lambda: nn.RNN(3, 4, 2, "relu", bidirectional=True),
    "gru": lambda: nn.GRU(3, 4, 2, bidirectional=True),
    "lstm": lambda: nn.LSTM(3, 4, 2, bidirectional=True, batch_first=True),
    "projected": lambda: nn.LSTM(3, 4, bias=False, proj_size=2, bidirectional=True),
}
modes = pytest.mark.parametrize("wrap", [lambda f: f, rg.compile], ids=["eager", "compiled"])


def assert_close(found, expected):
    for pair in zip(found, expected, strict=True):
        np.testing.assert_allclose(*(x.numpy() for x in pair), rtol=1e-10, atol=1e-12)


def first_state(layer, count):
    sizes = [layer.proj_size or 4, 4][: 1 + (layer.mode == "LSTM")]
    shapes = [(2 * layer.num_layers, count, size) for size in sizes]
    return [rg.randn(shape, dtype=rg.float64, requires_grad=True) for shape in shapes]


def called(layer, input, state):
    output, last = layer(input, tuple(state) if layer.mode == "LSTM" else state[0])
    return output, list(last) if layer.mode == "LSTM" else [last]


def with_gradients(results, inputs):
    total = sum((x * x.flip(-1).cos()).sum() for x in results)
    return [*results, *rg.autograd.grad(total, inputs)]


@modes
@pytest.mark.parametrize("name", LAYERS)
def test_a_packed_batch_equals_its_sequences_one_by_one(name, wrap):
    layer = LAYERS[name]().double()

    @wrap
    def packed(x, lengths, state):
        output, last = called(layer, rnn.pack_padded_sequence(x, lengths, True, False), state)
        steps, found = rnn.pad_packed_sequence(output, True, -1.0, 7)
        return with_gradients([steps, *last], [x, *state, *layer.parameters()]), found

    for lengths in ([2, 6, 1, 6], [3, 3, 4, 1], [1, 1, 1, 1], [6, 5, 4, 3]):
        x, state = rg.randn(4, 6, 3, dtype=rg.float64), first_state(layer, 4)
        x[rg.arange(6) >= rg.tensor(lengths)[:, None]] = rg.nan
        x.requires_grad_()
        runs = [called(layer, x[i, :n], [s[:, i] for s in state]) for i, n in enumerate(lengths)]
        steps = rg.stack([nn.functional.pad(y, (0, 0, 0, 7 - len(y)), value=-1.0) for y, _ in runs])
        last = [rg.stack(parts, 1) for parts in zip(*(last for _, last in runs), strict=True)]
        found, found_lengths = packed(x, rg.tensor(lengths), state)
        assert_close(found, with_gradients([steps, *last], [x, *state, *layer.parameters()]))
        assert found_lengths.tolist() == lengths
    assert wrap is not rg.compile or packed.stats().traces == 1


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(3, 4, batch_first=True), nn.Linear(4, 1)

    def forward(self, x, lengths):
        packed = rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        assert isinstance(packed, rnn.PackedSequence)
        output, (last, _) = self.lstm(packed)
        return self.head(rnn.pad_packed_sequence(output, True)[0].sum(1) + last[0])


@pytest.mark.parametrize("form", [rg.tensor, np.array, list])
def test_a_step_trains_on_new_lengths_with_one_plan(form):
    models = [model := Tagger(), copy.deepcopy(model)]
    optimizers = [rg.optim.SGD(each.parameters(), 0.1) for each in models]
    step = rg.TrainStep(models[0], nn.functional.mse_loss, optimizers[0])
    for lengths in ([2, 5, 1], [5, 5, 4], [3, 1, 5], [5, 2, 2], [1, 1, 5]):
        x, y = rg.randn(3, 5, 3), rg.randn(3, 1)
        optimizers[1].zero_grad()
        (loss := nn.functional.mse_loss(models[1](x, lengths), y)).backward()
        optimizers[1].step()
        assert step(x, form(lengths), y).item() == pytest.approx(loss.item(), rel=1e-4)
    assert step.stats().traces == 1
    with pytest.raises(ValueError, match="pass total_length"):
        step(x, form([2, 3, 4]), y)


def test_the_fields_are_in_the_order_of_time_and_then_of_length():
    sequences = [rg.tensor([1, 2]), rg.tensor([3]), rg.tensor([4, 5, 6])]
    packed = rnn.pack_sequence(sequences, enforce_sorted=False)
    expected = [[4, 1, 3, 5, 2, 6], [3, 2, 1], [2, 0, 1], [1, 2, 0]]
    for same in (packed, copy.deepcopy(packed), pickle.loads(pickle.dumps(packed.double()))):
        assert [field.tolist() for field in same] == expected
        assert [x.tolist() for x in rnn.unpack_sequence(same)] == [[1, 2], [3], [4, 5, 6]]
    steps, lengths = rnn.pad_packed_sequence(rnn.PackedSequence(*packed[:2]), padding_value=9)
    assert (steps.tolist(), lengths.tolist()) == ([[4, 1, 3], [5, 2, 9], [6, 9, 9]], [3, 2, 1])
    assert rnn.pad_sequence(sequences, True, 7, "left").tolist() == [
        [7, 1, 2],
        [7, 7, 3],
        [4, 5, 6],
    ]


def test_a_packed_argument_is_an_input_of_the_plan():
    layer = nn.GRU(3, 4).double()
    compiled = rg.compile(layer)
    for lengths in ([4, 1, 3], [2, 2, 4]):
        sequences = [rg.randn(n, 3, dtype=rg.float64) for n in lengths]
        packed = rnn.pack_sequence(sequences, enforce_sorted=False)
        (found, last), (expected, expected_last) = compiled(packed), layer(packed)
        assert isinstance(found, rnn.PackedSequence)
        assert_close([*found, last], [*expected, expected_last])
    assert compiled.stats().traces == 1
    with pytest.raises(rg.TraceError, match="enforce_sorted=False"):
        compiled(rnn.PackedSequence(*packed[:2]))


def test_captured_lengths_give_real_data_and_a_change_is_seen():
    lengths, x = rg.tensor([3, 1]), rg.arange(6.0).view(3, 2)
    data = rg.compile(lambda x: rnn.pack_padded_sequence(x, lengths).data)
    assert data(x).tolist() == [0, 1, 2, 4]
    lengths.copy_(rg.tensor([2, 2]))
    assert data(x).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda packed: packed.data, "use pad_packed_sequence"),
        (lambda packed: packed.batch_sizes, "use pad_packed_sequence"),
        (lambda packed: packed[0], "use pad_packed_sequence"),
        (lambda packed: [*packed], "use pad_packed_sequence"),
        (lambda packed: packed._replace(data=None), "use pad_packed_sequence"),
        (lambda packed: packed, "PackedSequenceOfVaryingLengths"),
        (rnn.unpack_sequence, "keep the batch padded"),
    ],
)
def test_what_has_a_shape_that_follows_the_lengths_is_refused(use, words):
    function = rg.compile(lambda x, lengths: use(rnn.pack_padded_sequence(x, lengths)))
    with pytest.raises(rg.TraceError, match=words):
        function(rg.ones(3, 2), rg.tensor([3, 1]))


@modes
@pytest.mark.parametrize(
    ("lengths", "words"),
    [
        ([2, 0], "at least 1"),
        ([5, 1], "more than the input's 4 steps"),
        ([1, 2], "enforce_sorted=False"),
        ([4, 1], "longer than total_length=3"),
        ([2, 2, 1], "one for each sequence"),
    ],
)
def test_wrong_lengths_are_refused(lengths, words, wrap):
    @wrap
    def there_and_back(x, lengths):
        return rnn.pad_packed_sequence(rnn.pack_padded_sequence(x, lengths), total_length=3)[0]

    assert there_and_back(rg.ones(4, 2), rg.tensor([2, 1])).tolist() == [[1, 1], [1, 0], [0, 0]]
    with pytest.raises(ValueError, match=words):
        there_and_back(rg.ones(4, 2), rg.tensor(lengths))


def test_an_empty_batch_of_any_length_takes_no_work():
    assert nn.LSTM(2, 3)(rg.ones(10**10, 0, 2))[0].shape == (10**10, 0, 3)


@pytest.mark.parametrize("sizes", [[1, 2], [2, 2], [3, 0], [4, -1]])
def test_batch_sizes_that_do_not_fit_the_data_are_refused(sizes):
    with pytest.raises(ValueError, match="batch_sizes must fall"):
        nn.GRU(2, 2)(rnn.PackedSequence(rg.ones(3, 2), rg.tensor(sizes)))
