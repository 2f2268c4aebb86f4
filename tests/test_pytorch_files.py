"""`load` reads the files of `torch.save`, runs nothing in them, and survives any bytes.

The files are built here. `parity/test_checkpoint_parity.py` reads PyTorch's own.
"""

import collections
import io
import pickle
import random
import struct
import tracemalloc
import zipfile
from dataclasses import dataclass

import numpy as np
import pytest

import replaygrad as rg
from replaygrad import nn

STORAGES = {"float32": "Float", "float64": "Double", "float16": "Half", "bool": "Bool"}
STORAGES |= {"int64": "Long", "int32": "Int", "int16": "Short", "int8": "Char", "uint8": "Byte"}


@dataclass
class Global:
    name: str

    def __call__(self, *args):
        return Call(self, args)


@dataclass
class Call:
    function: Global
    args: tuple

    def __reduce__(self):
        return self.function, self.args


@dataclass
class Storage:
    array: np.ndarray
    kind: str = ""
    length: object = None


def tensor(storage, offset, shape, strides, tracked=False, *more):
    rebuild = Global("torch._utils._rebuild_tensor_v2")
    return rebuild(storage, offset, shape, strides, tracked, collections.OrderedDict(), *more)


def parameter(data):
    return Global("torch._utils._rebuild_parameter")(data, True, collections.OrderedDict())


def whole(array):
    strides = tuple(stride // array.itemsize for stride in array.strides)
    return tensor(Storage(array), 0, array.shape, strides)


class Pickler(pickle._Pickler):
    def __init__(self, file, protocol, *view):
        super().__init__(file, protocol)
        self.storages, self.view = {}, view

    def persistent_id(self, obj):
        if not isinstance(obj, Storage):
            return None
        key, _ = self.storages.setdefault(id(obj), (str(len(self.storages)), obj.array))
        kind = Global(f"torch.{obj.kind or STORAGES[obj.array.dtype.name]}Storage")
        length = obj.array.size if obj.length is None else obj.length
        return "storage", kind, key, "cuda:0", length, *self.view

    def save(self, obj, save_persistent_id=True):
        if isinstance(obj, Global):
            self.write("c{}\n{}\n".format(*obj.name.rsplit(".", 1)).encode())
        else:
            super().save(obj, save_persistent_id)


def entries_of(obj, protocol=2):
    pickler = Pickler(file := io.BytesIO(), protocol)
    pickler.dump(obj)
    data = {f"data/{key}": array.tobytes() for key, array in pickler.storages.values()}
    return {"data.pkl": file.getvalue(), "byteorder": b"little", **data, "version": b"3\n"}


def zipped(entries, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, data in entries.items():
            archive.writestr(zipfile.ZipInfo(f"model/{name}"), data, compression)
    return file.getvalue()


def archive(obj, protocol=2):
    return zipped(entries_of(obj, protocol))


def legacy(obj, protocol=2):
    file = io.BytesIO()
    for start in 0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}:
        pickle.dump(start, file, protocol)
    pickler = Pickler(file, protocol, None)
    pickler.dump(obj)
    stored = list(pickler.storages.values())[::-1]
    pickle.dump([key for key, _ in stored], file, protocol)
    return file.getvalue() + b"".join(struct.pack("<q", a.size) + a.tobytes() for _, a in stored)


def raw(instructions):
    return zipped({"data.pkl": b"\x80\x02" + instructions + b"."})


def loaded(content):
    return rg.load(io.BytesIO(content))


def six():
    return Storage(np.arange(6, dtype="f4"))


PLAIN = {
    "numbers": [None, True, False, 0, 255, 256, -1, 1 << 31, -(1 << 70), 0.1],
    (1, "a"): ((), (1,), (1, 2), (1, 2, 3), (1, 2, 3, 4), "žluť", b"", b"\xff\0", bytearray(b"a")),
    2.5: [{1, 2}, frozenset("a"), collections.Counter({3: 1}), collections.OrderedDict(b=1, a=2)],
}


def checkpoint():
    shared = six()
    state = collections.OrderedDict(weight=tensor(shared, 0, (2, 3), (3, 1)))
    state["bias"] = parameter(tensor(shared, 1, (2,), (3,)))
    state._metadata = {"": {"version": 1}}
    named = Global("torch.Size")((2, 3)), Global("torch.device")("cuda", 1), Global("torch.float16")
    return {"model": state, "steps": whole(np.array(7)), "plain": PLAIN, "named": named}


each_format = pytest.mark.parametrize("write", [archive, legacy])


@each_format
@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_a_checkpoint_loads(write, protocol):
    found = loaded(write(checkpoint(), protocol))
    assert repr(found["plain"]) == repr(PLAIN)
    assert found["named"] == (rg.Size([2, 3]), rg.device("cuda:1"), rg.float16)
    assert (found["steps"].shape, found["steps"].item()) == ((), 7)
    assert (type(found["model"]), vars(found["model"])) == (collections.OrderedDict, {})
    assert [(type(x), x.requires_grad, x.is_leaf) for x in found["model"].values()] == [
        (rg.Tensor, False, True),
        (nn.Parameter, True, True),
    ]
    layer = nn.Linear(3, 2)
    layer.load_state_dict(found["model"])
    assert layer(rg.ones(3)).tolist() == [4, 16]


@each_format
@pytest.mark.parametrize("name", STORAGES)
def test_each_dtype_loads_widened(write, name):
    array = np.array([[0, 1], [-100, 100]]).astype(name)
    found = loaded(write(whole(array)))
    assert (found.dtype, found.tolist()) == (rg.tensor(array).dtype, array.tolist())


def test_bfloat16_unsigned_and_big_endian_elements_load():
    brain = Storage(np.array([0x3FC0, 0xC000], ">u2"), "BFloat16")
    untyped = Storage(np.array([1, 65535], ">u2"), "storage.Untyped", 4)
    rebuild = Global("torch._utils._rebuild_tensor_v3")
    unsigned = rebuild(untyped, 0, (2,), (1,), False, {}, Global("torch.uint16"))
    entries = entries_of([tensor(brain, 0, (2,), (1,)), unsigned, whole(np.array([0.1], ">f8"))])
    found = loaded(zipped(entries | {"byteorder": b"big"}, zipfile.ZIP_DEFLATED))
    assert [x.tolist() for x in found] == [[1.5, -2], [1, 65535], [0.1]]


def test_any_strides_give_numpys_elements_or_are_out_of_bounds():
    rng, flat = random.Random(0), np.arange(48)
    for _ in range(500):
        shape = tuple(rng.choices([0, 1, 2, 3, 4], [1, 4, 8, 8, 8], k=rng.randrange(5)))
        strides = tuple(rng.choices([0, 1, 1, 2, 3, 4, 6, 12, 13], k=len(shape)))
        offset = rng.choice([0, 0, rng.randrange(50)])
        places = np.asarray(offset + np.tensordot(strides, np.indices(shape), 1), int)
        content = archive(tensor(Storage(flat), offset, shape, strides))
        if places.size and places.max() >= len(flat):
            with pytest.raises(ValueError, match=r"reaches element \d+ of a storage of 48"):
                loaded(content)
        else:
            np.testing.assert_array_equal(loaded(content).numpy(), flat[places], strict=True)


@each_format
@pytest.mark.parametrize("order", [1, -1])
def test_views_of_a_storage_share_it_and_one_object_stays_one(write, order):
    shared = six()
    layouts = [(0, (3, 2), (1, 3)), (3, (3,), (1,)), (1, (2, 2), (3, 1)), (4, (2,), (0,))]
    views = [tensor(shared, *layout) for layout in layouts][::order]
    found, again = loaded(write([views, views[0]]))
    assert again is found[0]
    turned, row, columns, repeated = found[::order]
    turned.mul_(10)
    row.add_(1)
    assert (columns.tolist(), repeated.tolist()) == ([[10, 20], [41, 51]], [41, 41])


def test_loaded_views_train_compiled():
    shared = six()
    a, b = loaded(archive([parameter(tensor(shared, at, (3,), (1,))) for at in (0, 3)]))
    optimizer = rg.optim.SGD([a, b], 1.0)

    @rg.compile
    def step():
        optimizer.zero_grad()
        (a * b).sum().backward()
        optimizer.step()

    step()
    assert (a.tolist(), b.tolist()) == ([-3, -3, -3], [3, 3, 3])


@each_format
@pytest.mark.parametrize("weights_only", [None, True, False])
@pytest.mark.parametrize(
    "name", ["os.mkdir", "torch.load", "torch.nn.modules.linear.Linear", "replaygrad.save"]
)
def test_any_other_name_is_refused_by_name_and_not_called(write, weights_only, name, tmp_path):
    content = write({"w": whole(np.ones(2)), "other": Global(name)(str(tmp_path / "made"))})
    with rg.serialization.safe_globals([rg.save]), pytest.raises(ValueError, match=f"'{name}'"):
        rg.load(io.BytesIO(content), weights_only=weights_only)
    assert not list(tmp_path.iterdir())


def doubled(kind, times):
    value = kind()
    for _ in range(times):
        value = kind([value, value])
    return value


def without(name, obj):
    return zipped({key: data for key, data in entries_of(obj).items() if key != name})


def repeated(name, argument):
    return archive([Global(name)(argument) for _ in range(3000)])


ONE = whole(np.ones(2, "f4"))
DAMAGE = {
    "past the end": (lambda: archive(tensor(six(), 1, (6,), (1,))), "reaches element 6"),
    "huge size": (lambda: archive(tensor(six(), 0, (1 << 40,), (1,))), "reaches element"),
    "wrapping stride": (lambda: archive(tensor(six(), 0, (5,), (1 << 62,))), "reaches element"),
    "negative stride": (lambda: archive(tensor(six(), 5, (6,), (-1,))), "impossible"),
    "negative offset": (lambda: archive(tensor(six(), -1, (1,), (1,))), "impossible"),
    "ranks": (lambda: archive(tensor(six(), 0, (2, 3), (1,))), "impossible"),
    "huge repeat": (lambda: archive(tensor(six(), 0, (1 << 62,) * 3, (0,) * 3)), "too large"),
    "claimed length": (
        lambda: archive(tensor(Storage(np.ones(2), length=1 << 40), 0, (1 << 40,), (1,))),
        "has 16 bytes, and should have",
    ),
    "legacy length": (lambda: legacy(tensor(Storage(np.ones(2), length=1), 0, (), ())), "two len"),
    "no data": (lambda: without("data/0", ONE), "lacks the entry 'data/0'"),
    "changed data": (lambda: archive(ONE).replace(b"\x80?\0\0\x80?", bytes(6)), "CRC"),
    "overlaps": (
        lambda: archive(tensor(Storage(np.ones(99)), 0, (9,) * 12, (1,) * 12)),
        "copies would be far larger",
    ),
    "negated": (lambda: archive(tensor(six(), 0, (), (), False, {"neg": True})), "negated"),
    "complex": (lambda: archive(Storage(np.ones(2), "ComplexFloat")), "ComplexFloatStorage"),
    "numpy": (lambda: archive({"accuracy": np.float64(0.5)}), "numpy.*scalar"),
    "bare storage": (lambda: archive([six()]), "a bare storage"),
    "bare name": (lambda: archive({1: (Global("torch.Size"),)}), "'torch.Size'"),
    "many bytes": (lambda: archive(Global("builtins.bytearray")(1 << 40)), "impossible"),
    "other codec": (lambda: archive(Global("_codecs.encode")("a", "rot13")), "impossible"),
    "attributes": (lambda: raw(b"ctorch\nSize\n}b"), "something else"),
    "new object": (lambda: raw(b"ctorch\nTensor\n)\x81"), "NEWOBJ"),
    "claimed string": (lambda: raw(b"\x8e" + struct.pack("<q", 1 << 40)), "damaged"),
    "endless hash": (lambda: raw(b"})" + b"q\0h\0\x86" * 99 + b"Ns"), "key that is too large"),
    "deep hash": (lambda: raw(b"})" + b"\x85" * 9999 + b"Ns"), "key that is too large"),
    "endless text": (lambda: archive(tensor(six(), doubled(list, 99), (), ())), "impossible"),
    "one hash": (lambda: archive({n * (2**61 - 1): 0 for n in range(99)}), "one hash"),
    "repeated set": (lambda: repeated("builtins.set", [0] * 9999), "repeats its parts"),
    "repeated bytes": (lambda: repeated("builtins.bytearray", bytes(9999)), "repeats its parts"),
    "inflated": (
        lambda: zipped({"data.pkl": bytes(20 << 20)}, zipfile.ZIP_DEFLATED),
        "unpacks to far more",
    ),
}


@pytest.fixture
def peak_memory():
    loaded(archive(ONE))
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


@pytest.mark.parametrize("name", DAMAGE)
def test_a_bad_file_is_named_with_the_cause_and_takes_no_memory(name, tmp_path, request):
    make, cause = DAMAGE[name]
    (path := tmp_path / "bad.pt").write_bytes(make())
    peak = request.getfixturevalue("peak_memory")
    with pytest.raises(ValueError, match=rf"bad\.pt .*{cause}"):
        rg.load(path)
    assert peak() < 4 << 20


def test_what_is_small_in_the_file_stays_small(peak_memory):
    assert loaded(raw(b"K\7r\xff\xff\xff\x7f")) == 7
    first, second = loaded(archive(doubled(list, 99)))
    assert first is second
    circle = loaded(raw(b"]q\0h\0a"))
    assert circle[0] is circle
    wide = loaded(archive(parameter(tensor(six(), 2, (1 << 20, 1 << 20), (0, 0)))))
    assert wide[-1, -1].item() == 2
    assert peak_memory() < 4 << 20


@each_format
def test_every_cut_is_noticed(write):
    content = write({"w": ONE})
    for size in range(len(content)):
        with pytest.raises(ValueError, match="load: the file"):
            loaded(content[:size])


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, source, count = rng.randrange(len(data)), rng.randrange(len(data)), rng.randrange(1, 9)
        data[at : at + rng.choice([0, 1, 1, count])] = rng.choice(
            [rng.randbytes(1), data[source : source + count], b"\xff" * count, b"\0", b"K\2"]
        )
    return bytes(data)


def test_mutated_files_load_or_raise_value_error():
    rng, entries, old = random.Random(0), entries_of(checkpoint()), legacy(checkpoint())
    packed = [zipped(entries), zipped(entries, zipfile.ZIP_DEFLATED)]
    pickles = [entries_of(checkpoint(), protocol)["data.pkl"] for protocol in (2, 5)]
    makers = [
        # Within a sound archive, or its checksum would stop nearly all of them.
        lambda: zipped(entries | {"data.pkl": mutated(rng.choice(pickles), rng)}),
        lambda: mutated(rng.choice(packed), rng),
        lambda: mutated(old, rng),
    ]
    outcomes = collections.Counter()
    for round in range(3000):
        try:
            loaded(makers[round % 3]())
            outcomes["loaded"] += 1
        except ValueError as error:
            assert str(error).startswith("load: the file ")
            outcomes[str(error)[:45]] += 1
    assert outcomes["loaded"] > 50 and len(outcomes) > 20


def test_calls_with_any_arguments_load_or_raise_value_error():
    rng, storage = random.Random(0), six()
    values = [0, 1, 2, -1, 1 << 62, 1 << 70, 0.5, None, True, "cpu", b"", [], [(1, 2)], {1: 2}, ONE]
    values += [(), (2,), (2, 3), (3, 1), (0, 1 << 62), (1,) * 20, (ONE,), storage]
    values += [Global(f"torch.{name}") for name in ("Tensor", "float64", "uint64", "bool")]
    plain = tensor(storage, 0, (2, 3), (3, 1))
    calls = [plain, parameter(ONE), *checkpoint()["named"][:2], Global("builtins.set")([])]
    calls += [
        Global("torch._utils._rebuild_tensor_v3")(*plain.args, Global("torch.int32")),
        Global("torch._tensor._rebuild_from_type_v2")(plain.function, values[-4], plain.args, {}),
        Global("collections.OrderedDict")([]),
    ]
    accepted = 0
    for _ in range(1500):
        call = rng.choice(calls)
        args, at = list(call.args), rng.randrange(len(call.args))
        args[at : at + rng.choice([1, 1, 1, 2])] = rng.choices(values, k=rng.choice([0, 1, 1, 2]))
        try:
            loaded(archive(call.function(*args)))
            accepted += 1
        except ValueError as error:
            assert str(error).startswith("load: the file ")
    assert 100 < accepted < 1000


@pytest.mark.parametrize("write", [archive, legacy])
def test_a_mask_of_bytes_does_not_index_by_position(write):
    mask, labels = loaded(write([whole(np.uint8([1, 0, 1])), whole(np.uint8([1, 0, 2]))]))
    assert rg.arange(3)[labels].tolist() == [1, 0, 2]
    with pytest.raises(IndexError, match="made from uint8"):
        rg.arange(3)[mask]
