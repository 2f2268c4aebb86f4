"""A mask that was made from uint8 is not taken for positions, and uint8 labels still index."""

import copy
import io
import pickle

import numpy as np
import pytest
from safetensors.numpy import load as safetensors_arrays
from safetensors.numpy import save as safetensors_bytes

import replaygrad as rg
from replaygrad._tensors import byte_masks
from replaygrad.utils.data import DataLoader, TensorDataset, default_collate
from test_lazy_loading import output_of

BITS = np.uint8([1, 0, 1, 0])
X = np.arange(10.0, 14.0)
refused = lambda: pytest.raises((IndexError, ValueError), match=r"bool\(\) for a mask")  # noqa: E731


def saved(value):
    rg.save(value, file := io.BytesIO())
    return file.getvalue()


def reloaded(value):
    return rg.load(io.BytesIO(saved(value)))


def holder(bits=BITS):
    module = rg.nn.Identity()
    module.register_buffer("mask", rg.tensor(bits))
    return module


def restored():
    module = holder(BITS * 0)
    module.load_state_dict(reloaded(holder().state_dict()))
    return module.to("cpu", rg.float32).mask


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
    "byte": lambda: (rg.tensor(X) % 2 == 0).byte(),
    "ByteTensor": lambda: rg.ByteTensor([1, 0, 1, 0]),
    "type of a constructor": lambda: rg.tensor([1.0, 0, 1, 0]).type(rg.ByteTensor),
    "type by name": lambda: rg.tensor([1.0, 0, 1, 0]).type("torch.ByteTensor"),
    "pickle": lambda: pickle.loads(pickle.dumps(rg.tensor(BITS))),
    "checkpoint": lambda: reloaded(rg.tensor(BITS)),
    "parameter": lambda: reloaded(rg.nn.Parameter(rg.tensor(BITS), False)),
    "state dict": lambda: holder().state_dict()["mask"],
    "restored buffer": restored,
    "copied module": lambda: copy.deepcopy(holder()).mask,
    "pickled module": lambda: pickle.loads(pickle.dumps(holder())).mask,
    "saved module": lambda: reloaded(holder()).mask,
    "collated tensors": lambda: next(iter(DataLoader([{"m": rg.tensor(BITS)}] * 2, 2)))["m"][1],
    "compiled result": lambda: rg.compile(lambda x: (x % 2 == 0).byte())(rg.tensor(X)),
    "compiled argument": lambda: rg.compile(lambda m: {"m": m})(rg.tensor(BITS))["m"],
    "fused": lambda: rg.tensor(np.tile(BITS, (1 << 15, 1))).tril().clamp(0, 1)[-1],
}
STEPS = {
    "views": lambda m: m.view(2, 2).T.transpose(0, 1).permute(0, 1).flatten().reshape(4),
    "axes": lambda m: m.unsqueeze(0).expand(3, 4).narrow(0, 1, 1).squeeze(),
    "parts": lambda m: rg.cat([m[:2], rg.stack([m[2], m[3]])])[[0, 1, 2, 3]],
    "copies": lambda m: rg.tensor(m.clone().to("cpu", copy=True)),
    "bits": lambda m: (m & m | rg.zeros_like(m)) ^ (m > 1),
    "inverted": lambda m: ~m,
    "complement": lambda m: 1 - m,
    "arithmetic": lambda m: (m * m + m - m * (m > 0)) ** 2 // rg.tensor(1) % 2,
    "arrays": lambda m: m * (X > 0) * BITS,
    "choices": lambda m: rg.where(m > 0, m, 0).masked_fill(m > 1, 0).clamp(0, 1).maximum(m),
    "extremes": lambda m: m.repeat(2, 1).amax(0) * m.expand(2, 4).min(0).values,
    "rearranged": lambda m: m.flip(0).roll(1).diag().triu().diagonal().unflatten(0, (1, 4))[0],
    "selected": lambda m: m.index_select(0, [0, 1, 2, 3]).index_fill(0, [0], 1)[None].unbind()[0],
    "row of a 0-d index": lambda m: m.expand(2, 4)[m.sum() - 1].view(4),
    "padded": lambda m: rg.nn.functional.pad(rg.nn.utils.rnn.pad_sequence([m[:3]])[:, 0], (0, 1)),
    "detached": lambda m: m.detach().data,
    "copied": lambda m: copy.deepcopy(copy.copy(m)),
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
    with refused():
        wrap(lambda x, m: x[STEPS[name](m)])(rg.tensor(X), mask)


def test_a_compiled_function_checks_each_call():
    pick = rg.compile(lambda x, a: x[rg.as_tensor(a)] + x[(x - 10).to(rg.uint8)])
    assert pick(rg.tensor(X), np.uint8([3, 2, 1, 0])).tolist() == [23] * 4
    with refused():
        pick(rg.tensor(X), BITS)
    assert pick(rg.tensor(X), BITS.astype(int)).tolist() == [21, 21, 23, 23]


@pytest.mark.parametrize("check", [None, True])
@pytest.mark.parametrize("is_mask_first", [True, False])
def test_no_plan_or_audit_takes_int64_for_a_mask(check, is_mask_first):
    pick, x = rg.compile(lambda x, i: (x[i], i * 1), check=check), rg.tensor(X)
    labels = np.uint8([3, 2, 1, 0])
    if not is_mask_first:
        pick(x, rg.tensor(BITS).long())
    for _ in range(5):
        assert pick(x, rg.ByteTensor(labels))[0].tolist() == X[labels].tolist()
        picked, positions = pick(x, rg.tensor(BITS).long())
        assert picked.tolist() == x[positions].tolist() == X[BITS].tolist()
    assert pick.stats().traces == 1 + is_mask_first
    if is_mask_first:
        with refused():
            pick(x, rg.tensor(BITS))


def test_a_mask_that_a_compiled_function_updates_stays_one():
    state = {"alive": rg.ones(4, dtype=rg.uint8)}

    @rg.compile(check=True)
    def step(x):
        state["alive"] = state["alive"] * (x % 2 == 0)

    for _ in range(3):
        step(rg.tensor(X))
        with refused():
            rg.tensor(X)[state["alive"]]
    state["alive"] = state["alive"].long()
    step(rg.tensor(X))
    assert rg.tensor(X)[state["alive"]].tolist() == X[BITS].tolist()


def test_a_step_trains_on_uint8_labels_as_on_int64():
    losses = []
    for labels in rg.tensor(BITS), rg.tensor(BITS).long():
        rg.manual_seed(0)
        model, loss = rg.nn.Linear(4, 4), rg.nn.CrossEntropyLoss(rg.tensor([1.0, 2, 3, 4]))
        step = rg.TrainStep(model, loss, rg.optim.SGD(model.parameters(), 0.1))
        losses.append([step(rg.eye(4), labels).item() for _ in range(5)])
        assert step.stats().traces == 1
    assert losses[0] == losses[1]


def test_vmap_checks_an_index_that_it_maps():
    x, labels = rg.tensor(X), np.array([[3, 2, 1, 0], [0, 1, 2, 2]])
    pick = rg.vmap(lambda i: x[i.byte() * 1])
    assert pick(rg.tensor(labels)).tolist() == X[labels].tolist()
    with refused():
        pick(rg.tensor(labels % 2))


# Each gives 0 and 1 in the shape of a mask, as int64 in PyTorch too, or other positions.
POSITIONS = {
    "with int64": lambda m: m * rg.ones(4, dtype=rg.int64),
    "with an array": lambda m: m * np.ones(4, int),
    "one element with int64": lambda m: m[0] * m.long(),
    "sum": lambda m: m[None].sum(0),
    "cumsum": lambda m: m[None].cumsum(0)[0],
    "argmax": lambda m: rg.stack([1 - m, m]).argmax(0),
    "other integers": lambda m: m.short() * m.char() * m.int(),
    "labels": lambda m: m * 2 + 1,
    "from the end": lambda m: m - 4,
}


@pytest.mark.parametrize("wrap", [lambda f: f, rg.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("name", POSITIONS)
def test_positions_that_are_computed_from_uint8_still_index(name, wrap):
    expected = X[{"labels": BITS * 2 + 1, "from the end": BITS.astype(int) - 4}.get(name, BITS)]
    picked = wrap(lambda x, m: x[POSITIONS[name](m)])(rg.tensor(X), rg.tensor(BITS))
    assert picked.tolist() == expected.tolist()


def test_numpy_indexes_by_position_inside_a_compiled_function():
    mask = rg.tensor(BITS)
    assert rg.compile(lambda a, i: a[i * 1] + a[i.clip(0, mask)])(X, BITS).tolist() == (
        (2 * X[BITS]).tolist()
    )


def test_only_a_mask_is_stored_as_uint8():
    mask = rg.tensor(BITS)
    tensors = {"mask": mask * 255, "labels": mask * 2, "inverted": ~mask, "int64": mask.long()}
    arrays = safetensors_arrays(saved(tensors))
    assert [name for name in tensors if arrays[name].dtype == np.uint8] == ["mask"]
    for copies in reloaded(tensors), pickle.loads(pickle.dumps(tensors)):
        for name, tensor in tensors.items():
            assert copies[name].tolist() == arrays[name].tolist() == tensor.tolist()
            assert copies[name].dtype is rg.int64


def test_the_engine_runs_bare_until_the_first_mark_which_a_trace_may_make():
    script = """
import inspect, pickle, replaygrad as rg
x = rg.arange(4)
print(inspect.isfunction(rg._core.elementwise), inspect.isfunction(rg.Tensor.detach))
mask = rg.compile(lambda x: (x % 2).byte().detach() * 1, check=True)(x)
print(pickle.loads(pickle.dumps(rg.Tensor.detach)) is rg.Tensor.detach)
try:
    x[mask]
except IndexError:
    print("refused")
"""
    assert output_of(script) == ["False", "False", "True", "refused"]


@pytest.mark.parametrize(
    ("name", "kind"),
    {"half": "float16", "int": "int32", "short": "int16", "char": "int8", "byte": "uint8"}.items(),
)
def test_a_narrow_conversion_is_that_of_its_dtype(name, kind):
    data, make = np.array([0, 1.5, 2.75, 100]), getattr(rg, f"{name.title()}Tensor")
    x, convert = rg.tensor(data, dtype=rg.float32), getattr(rg.Tensor, name)
    for made in convert(x), rg.compile(convert)(x), make(data.tolist()), x.type(make):
        assert made.dtype is x.to(getattr(rg, kind)).dtype
        assert made.tolist() == data.astype(kind).tolist()
        assert (convert(made) is made) == (name in ("int", "byte"))
    assert make(2, 3).shape == (2, 3)


def test_half_keeps_a_module_in_float32():
    norm = rg.nn.BatchNorm1d(2).double()
    assert norm.half() is norm
    assert [x.dtype for x in norm.state_dict().values()] == [rg.float32] * 4 + [rg.int64]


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
    assert vars(mask) == {}
    key = id(mask)
    del mask
    assert key not in byte_masks._marked
