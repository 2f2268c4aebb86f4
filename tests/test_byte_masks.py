"""A mask that was made from uint8 is not taken for positions, and uint8 labels still index."""

import io
import pickle

import numpy as np
import pytest
from safetensors.numpy import save as safetensors_bytes

import replaygrad as rg
from replaygrad._tensors import byte_masks
from replaygrad.utils.data import DataLoader, TensorDataset, default_collate

BITS = np.uint8([1, 0, 1, 0])
X = np.arange(10.0, 14.0)
refused = lambda: pytest.raises((IndexError, ValueError), match=r"bool\(\) for a mask")  # noqa: E731

SOURCES = {
    "tensor": lambda: rg.tensor([1, 0, 1, 0], dtype=rg.uint8),
    "by name": lambda: rg.tensor([1, 0, 1, 0], dtype="uint8"),
    "array": lambda: rg.tensor(BITS),
    "of 255": lambda: rg.tensor(BITS * 255),
    "from_numpy": lambda: rg.from_numpy(BITS),
    "as_tensor": lambda: rg.as_tensor(BITS),
    "to": lambda: (rg.tensor(X) % 2 == 0).to(rg.uint8),
    "to NumPy's": lambda: rg.tensor([1, 0, 1, 0]).to(np.uint8),
    "type": lambda: rg.tensor([1.0, 0, 1, 0]).type(rg.uint8),
    "zeros": lambda: rg.zeros(4, dtype=rg.uint8).index_fill_(0, [0, 2], 1),
    "ones_like": lambda: rg.ones_like(X, dtype=rg.uint8).mul_([1, 0, 1, 0]),
    "list of arrays": lambda: rg.tensor([BITS, BITS])[1],
    "list of scalars": lambda: rg.tensor(list(BITS)),
    "list of tensors": lambda: rg.tensor(list(rg.tensor(BITS))),
    "collated arrays": lambda: default_collate([BITS, BITS])[1],
    "collated scalars": lambda: default_collate(list(BITS)),
    "loaded array": lambda: next(iter(DataLoader(TensorDataset(BITS), 4)))[0],
    "loaded tensor": lambda: next(iter(DataLoader(TensorDataset(rg.tensor(BITS)), 4)))[0],
    "file": lambda: rg.load(io.BytesIO(safetensors_bytes({"mask": BITS})))["mask"],
}
STEPS = {
    "views": lambda m: m.view(2, 2).T.transpose(0, 1).permute(0, 1).flatten().reshape(4),
    "axes": lambda m: m.unsqueeze(0).expand(3, 4).narrow(0, 1, 1).squeeze(),
    "parts": lambda m: rg.cat([m[:2], rg.stack([m[2], m[3]])])[[0, 1, 2, 3]],
    "copies": lambda m: rg.tensor(m.clone().to("cpu", copy=True)),
    "bits": lambda m: (m & m | rg.zeros_like(m)) ^ (m > 1),
    "inverted": lambda m: ~m,
    "complement": lambda m: 1 - m,
}


@pytest.mark.parametrize("name", SOURCES)
def test_a_mask_is_refused_until_it_is_converted(name):
    mask, x = SOURCES[name](), rg.tensor(X)
    for use in x.__getitem__, lambda m: x.__setitem__(m, 0), lambda m: x[None][:, m]:
        with refused():
            use(mask)
    assert x[mask.bool()].tolist() == [10, 12]
    if name != "of 255":
        assert x[mask.long()].tolist() == x[mask.to(rg.int64)].tolist() == X[BITS].tolist()


@pytest.mark.parametrize("wrap", [lambda f: f, rg.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("name", STEPS)
def test_what_is_made_of_a_mask_is_refused_too(name, wrap):
    mask = rg.tensor(BITS)
    with refused():
        wrap(lambda x: x[STEPS[name](mask)])(rg.tensor(X))


def test_a_compiled_function_checks_each_call():
    pick = rg.compile(lambda x, a: x[rg.as_tensor(a)] + x[(x - 10).to(rg.uint8)])
    assert pick(rg.tensor(X), np.uint8([3, 2, 1, 0])).tolist() == [23] * 4
    with refused():
        pick(rg.tensor(X), BITS)
    assert pick(rg.tensor(X), BITS.astype(int)).tolist() == [21, 21, 23, 23]


def test_positions_that_came_as_uint8_still_index():
    labels, x = np.uint8([0, 0, 1, 1, 3, 2, 0, 1]), rg.tensor(X)
    sorted_batch, asked = rg.from_numpy(labels)[:4], rg.tensor([3, 2, 0, 1], dtype=rg.uint8)
    for index in sorted_batch, asked, rg.tensor(BITS)[:3], rg.tensor(BITS) & asked.long():
        assert x[index].tolist() == X[index.numpy()].tolist()
    original = rg.tensor([1, 0, 1, 0])
    original.to(rg.uint8)
    assert x[original].tolist() == X[BITS].tolist()


def test_two_rows_give_positions_and_a_warning():
    with pytest.warns(UserWarning, match="made from uint8") as caught:
        assert rg.eye(2)[rg.tensor(BITS[:2])].tolist() == [[0, 1], [1, 0]]
    assert caught[0].filename == __file__


def test_a_mark_leaves_nothing_behind():
    mask = rg.tensor(BITS)
    assert pickle.dumps(mask) == pickle.dumps(mask.long())
    key = id(mask)
    del mask
    assert key not in byte_masks._marked
