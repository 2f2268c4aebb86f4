"""What is saved loads back the same, and a file that is not whole never loads."""

import collections
import errno
import gzip
import io
import json
import math
import os
import pickle
import signal
import stat
import struct
import subprocess
import sys
import tarfile
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

import replaygrad as rg
from replaygrad import nn, optim
from replaygrad._checkpoint import container
from replaygrad.nn import functional as F

# What `save` wrote for `every_kind()` when format 1 was made. Neither may ever change.
FORMAT_1 = Path(__file__).parent / "fixtures" / "format-1.safetensors"

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files and signals")


def every_kind():
    weight = rg.tensor([[1.5, -2.0, 0.25], [4.0, 5.0, -6.5]])
    return {
        "model": collections.OrderedDict(weight=weight, steps=rg.tensor(7)),
        "parameter": nn.Parameter(rg.tensor([0.1], dtype=rg.float64)),
        3: (rg.tensor([True, False]), np.array([[1, 255]], np.uint8), np.zeros((0, 2), np.float16)),
        "numbers": [1, -(1 << 70), 0.1, -0.0, math.inf, math.nan, np.float32(0.1)],
        (None, 2.5): ["žluť", True, None],
    }


def described(value):
    """Equal for two values only if they agree in types, order and every bit."""
    if isinstance(value, rg.Tensor):
        return type(value), value.requires_grad, described(value.numpy())
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict):
        return type(value), described(list(value.items()))
    if isinstance(value, list | tuple):
        return type(value), [described(item) for item in value]
    return type(value), struct.pack("d", value) if isinstance(value, float) else value


def saved(value):
    file = io.BytesIO()
    rg.save(value, file)
    return file.getvalue()


def loaded(content):
    return rg.load(io.BytesIO(content))


def foreign(header, data=b""):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def test_format_1_loads():
    assert described(rg.load(FORMAT_1)) == described(every_kind())


def test_the_same_object_gives_the_same_bytes():
    assert saved(every_kind()) == FORMAT_1.read_bytes()


KEYS = st.integers() | st.text(st.characters(), max_size=3) | st.sampled_from(["a", "a.a", "0"])
LEAVES = st.none() | st.booleans() | st.floats() | KEYS | st.builds(rg.randn, st.integers(0, 2))


@settings(deadline=None, max_examples=150)
@given(
    st.recursive(
        LEAVES,
        lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(KEYS, inner),
        max_leaves=12,
    )
)
def test_nested_data_comes_back_the_same(value):
    assert described(loaded(saved(value))) == described(value)


@pytest.mark.parametrize(
    "make",
    [
        lambda t: t.T,
        lambda t: t[1:, ::2],
        lambda t: t[1, 2],
        lambda t: t[:0],
        lambda t: t[0].expand(2, 4),
        lambda t: {"tied": t, "twin": t, "part": t[0]},
        lambda t: {"a.b": t, "a": {"b": -t}, 1: t + 1, "1": t + 2},
        lambda t: {"__metadata__": t, "": -t, "\ud800": t + 1, "replaygrad.version": t + 2},
        lambda t: nn.Conv2d(2, 3, 2).state_dict(),
        lambda t: [t.numpy().T, t.numpy()[::-1, 1], np.array(2.5), np.broadcast_to(1, (2, 2))],
        lambda t: [t.numpy().astype(name) for name in container.DTYPE_CODES],
        lambda t: [np.dtype(name).type(1) for name in container.DTYPE_CODES],
        lambda t: [10**5000, -math.nan, 5e-324, {}],
    ],
)
def test_awkward_values_come_back_the_same(make, path):
    value = make(rg.rand(3, 4))
    rg.save(value, path)
    assert described(rg.load(str(path), "cpu", weights_only=True)) == described(value)


@pytest.mark.parametrize(
    "location",
    [lambda storage, place: storage, lambda storage, place: None, {"cuda:0": "cpu"}],
    ids=["function", "none", "dict"],
)
def test_pytorchs_spellings_of_the_file_and_the_device_work(location, path):
    rg.save(obj=rg.ones(1), f=path)
    assert rg.load(f=path, map_location=location, mmap=True).device == rg.device("cpu")
    with pytest.raises(ValueError, match="no device 'cuda'"):
        rg.load(path, lambda storage, place: storage.to("cuda"))


def test_loaded_data_is_native_writable_and_its_own():
    snapshot = nn.Linear(1, 1).state_dict()["bias"]
    array, first, second = loaded(saved([np.array([1, 2], ">f4"), snapshot, snapshot]))
    array += 1
    first.zero_()
    assert (array.tolist(), array.dtype, second.item()) == ([2, 3], np.float32, snapshot.item())


def test_a_flat_state_dict_is_a_plain_safetensors_file(path):
    state = nn.Sequential(nn.Conv2d(2, 3, 2), nn.Linear(4, 5)).state_dict()
    rg.save(state, path)
    read = safetensors.numpy.load_file(path)
    assert read.keys() == state.keys()
    assert all(np.array_equal(read[key], state[key].numpy()) for key in state)


def test_foreign_files_load_widened():
    arrays = {name: np.array([[0, 1]], name) for name in container.DTYPE_CODES}
    read = loaded(safetensors.numpy.save(arrays, {"format": "np"}))
    kinds = {"bool": rg.bool, "float16": rg.float32, "float32": rg.float32, "float64": rg.float64}
    assert {name: (t.dtype, t.tolist()) for name, t in read.items()} == {
        name: (kinds.get(name, rg.int64), [[0, 1]]) for name in arrays
    }
    brain = foreign({"w": {"dtype": "BF16", "shape": [2], "data_offsets": [0, 4]}}, b"\xc0?\0\xc0")
    assert loaded(brain)["w"].tolist() == [1.5, -2.0]


def test_a_header_length_that_looks_like_a_pickle_loads():
    header = b'{"w":{"dtype":"U8","shape":[],"data_offsets":[0,1]}}'.ljust(0x0280)
    assert loaded(len(header).to_bytes(8, "little") + header + b"\7")["w"].item() == 7


def test_every_flipped_bit_is_noticed():
    content = FORMAT_1.read_bytes()
    for bit in range(8 * len(content)):
        flipped = bytearray(content)
        flipped[bit // 8] ^= 1 << bit % 8
        with pytest.raises(ValueError, match="damaged"):
            loaded(flipped)


def test_every_cut_is_noticed():
    content = FORMAT_1.read_bytes()
    for size in range(len(content)):
        with pytest.raises(ValueError, match="cut short"):
            loaded(content[:size])


def zipped(*names):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name in names:
            archive.writestr(name, bytes(20))
    return file.getvalue()


def written(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def tarred(file):
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model.safetensors"))


def one_entry(dtype, shape, size, data=b""):
    return foreign({"w": {"dtype": dtype, "shape": shape, "data_offsets": [0, size]}}, data)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: saved({"w": rg.ones(2)})[:-1] + b"\0", "data of 'w' does not match"),
        (lambda: saved({"epoch": 3}).replace(b",3]", b",2]"), "header does not match"),
        (lambda: saved(1) + b"\n", "should have"),
        (lambda: pickle.dumps({"w": [0.5] * 9}), "pickle file.*pickle.load"),
        (lambda: pickle.dumps({}, 2), "pickle file.*pickle.load"),
        (lambda: zipped("archive/data.pkl"), "damaged: its pickle"),
        (lambda: zipped("m/data.pkl", "m/constants.pkl"), "TorchScript.*torch.jit.load"),
        (lambda: zipped("config.json", "model.weights.h5"), "a Keras model"),
        (lambda: zipped("model.safetensors"), "zip archive; unpack it"),
        (lambda: zipped("archive/data.pkl")[:60], "zip archive that is cut short"),
        (lambda: written(lambda file: np.savez(file, w=[1])), r"\.npz archive.*numpy\.load"),
        (lambda: written(lambda file: np.save(file, [1])), r"NumPy file.*numpy\.load"),
        (lambda: written(tarred), "tar archive"),
        (lambda: gzip.compress(saved(1)), "gzip"),
        # Its ninth byte is a brace, as that of a safetensors file is.
        (lambda: b'{"meta":{"layers":2}}', "JSON text"),
        (lambda: b"\x89HDF\r\n\x1a\n" + bytes(40), "HDF5"),
        (lambda: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda: b"<!DOCTYPE html><html>", "not a safetensors file"),
        (lambda: bytes(4096), "damaged"),
        (lambda: (1 << 62).to_bytes(8, "little") + b"{}", "says that its header"),
        (lambda: (9000).to_bytes(8, "little") + b"[" * 9000, "not valid JSON"),
        (lambda: foreign([]), "not a JSON object"),
        (lambda: foreign({"w": 1}), "not that of a safetensors"),
        (lambda: one_entry("F32", [1 << 40], 1 << 42), "cut short"),
        (lambda: one_entry("F32", [1 << 40], 4, bytes(4)), "damaged"),
        (lambda: one_entry("F32", [0, 1 << 62, 1 << 62], 0), "damaged"),
        (lambda: one_entry("F8_E4M3", [1], 1, b"\0"), "'w' as F8_E4M3"),
        (lambda: one_entry("U64", [1], 8, b"\xff" * 8), "'w'.*does not fit int64"),
        (lambda: b"".join(container.pack(["set", []], {})), "structure"),
        (lambda: b"".join(container.pack(["array", "absent"], {})), "structure"),
    ],
)
def test_an_unreadable_file_is_named_with_the_cause_and_takes_no_memory(make, cause, path):
    path.write_bytes(make())
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=rf"run\.safetensors .*{cause}"):
            rg.load(path)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_a_newer_format_asks_for_an_upgrade(path):
    path.write_bytes(b"".join(container.pack(None, {}, 3)))
    with pytest.raises(ValueError, match=r"run\.safetensors is in format 3.*upgrade"):
        rg.load(path)


def circular():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (
            lambda: optim.SGD(nn.Linear(1, 1).parameters()),
            TypeError,
            r"obj is a SGD.*state_dict\(\)",
        ),
        (lambda: {"a": [rg.Generator()]}, TypeError, r"obj\['a'\]\[0\] is a Gen.*get_state"),
        (lambda: {"a": {1}}, TypeError, "is a set"),
        (lambda: {rg.ones(1): 1}, TypeError, "Tensor as a key"),
        (lambda: np.array(["a"]), TypeError, "dtype <U1"),
        (lambda: np.ma.array([1], mask=[True]), TypeError, "mask"),
        (circular, ValueError, "contains itself"),
    ],
)
def test_what_is_not_data_is_refused_and_nothing_is_written(make, error, message, path):
    with pytest.raises(error, match=message):
        rg.save(make(), path)
    assert not list(path.parent.iterdir())


def test_bad_paths_and_devices_are_named(path):
    with pytest.raises(TypeError, match=r"save\(obj, path\)"):
        rg.save(path, {})
    with pytest.raises(FileNotFoundError, match=r"run\.safetensors.inner"):
        rg.save({}, path / "inner")
    with pytest.raises(FileNotFoundError):
        rg.load(path)
    with pytest.raises(ValueError, match="no device"):
        rg.load(FORMAT_1, map_location="tpu")


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space"), KeyboardInterrupt()])
@pytest.mark.parametrize("call", ["fsync", "replace"])
def test_a_failed_save_leaves_the_old_file_and_no_other(call, fault, path, monkeypatch):
    def fail(*_):
        raise fault

    rg.save("old", path)
    monkeypatch.setattr(os, call, fail)
    with pytest.raises(type(fault)):
        rg.save("new", path)
    assert (rg.load(path), list(path.parent.iterdir())) == ("old", [path])


@posix_only
def test_a_save_that_is_killed_halfway_leaves_the_old_file(path):
    rg.save("old", path)
    script = (
        "import resource, signal, sys, replaygrad as rg\n"
        "signal.signal(signal.SIGXFSZ, signal.SIG_DFL)\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))\n"
        "rg.save(rg.ones(10000), sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-B", "-c", script, path]).returncode == -signal.SIGXFSZ
    assert rg.load(path) == "old"


@posix_only
def test_a_save_that_meets_a_size_limit_raises_and_leaves_the_old_file(path):
    rg.save("old", path)
    script = (
        "import resource, sys, tempfile, replaygrad as rg\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))\n"
        "for target in sys.argv[1], tempfile.TemporaryFile(buffering=0):\n"
        "    try: rg.save(rg.ones(10000), target)\n"
        "    except OSError as error: print(error.errno)"
    )
    printed = subprocess.check_output([sys.executable, "-B", "-c", script, path], text=True)
    assert printed.split() == [str(errno.EFBIG)] * 2
    assert (rg.load(path), list(path.parent.iterdir())) == ("old", [path])


def test_a_file_that_takes_a_little_at_a_time_gets_everything():
    whole = io.BytesIO()

    class Narrow(io.RawIOBase):
        def write(self, piece):
            return whole.write(piece[:7])

    rg.save([rg.arange(50), rg.zeros(0)], Narrow())
    assert [t.tolist() for t in rg.load(io.BytesIO(whole.getvalue()))] == [list(range(50)), []]


def test_a_path_that_ends_in_a_slash_makes_no_file(tmp_path):
    with pytest.raises(IsADirectoryError, match="name a file"):
        rg.save(1, f"{tmp_path}/runs/")
    assert not list(tmp_path.iterdir())


def test_an_array_of_another_library_is_refused_with_the_fix(path):
    class Foreign:
        def __array__(self):
            return np.ones(2)

    with pytest.raises(TypeError, match=r"numpy\.asarray"):
        rg.save({"weight": Foreign()}, path)


@posix_only
def test_modes_follow_the_umask_or_the_old_file_and_links_are_followed(path):
    link = path.with_name("latest")
    link.symlink_to(path.name)
    umask = os.umask(0o027)
    try:
        rg.save(1, link)
        assert stat.S_IMODE(path.stat().st_mode) == 0o640
        path.chmod(0o664)
        rg.save(2, link)
    finally:
        os.umask(umask)
    assert (link.is_symlink(), rg.load(path), stat.S_IMODE(path.stat().st_mode)) == (True, 2, 0o664)


@posix_only
def test_a_pipe_is_written_to_and_not_replaced(path):
    os.mkfifo(path)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        rg.save([1], path)
        assert (rg.load(reader), path.is_fifo()) == ([1], True)


@pytest.mark.parametrize("optimizer", ["Adam", "AdamW", "RMSprop", "Adadelta", "SGD"])
def test_training_resumes_bit_for_bit(optimizer, path):
    def start():
        model = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1))
        opt = getattr(optim, optimizer)(model.parameters(), lr=0.01)
        scheduler = optim.lr_scheduler.CosineAnnealingLR(opt, 10)
        return rg.TrainStep(model, F.mse_loss, opt), [model, opt, scheduler]

    def train(step, parts):
        for _ in range(4):
            step(rg.randn(6, 3), rg.randn(6, 1))
            parts[2].step()
        return [part.state_dict() for part in parts], rg.get_rng_state()

    first = start()
    rg.save(train(*first), path)
    expected = train(*first)
    step, parts = start()
    states, random_state = rg.load(path)
    for part, state in zip(parts, states, strict=True):
        part.load_state_dict(state)
    rg.set_rng_state(random_state)
    assert described(train(step, parts)) == described(expected)


def test_a_checkpoint_for_other_shapes_is_named(tmp_path):
    rg.save({"model": rg.nn.Linear(3, 2).state_dict()}, tmp_path / "narrow.safetensors")
    model = rg.nn.Linear(4, 2)
    before = model.bias.tolist()
    with pytest.raises(ValueError, match=r"narrow\.safetensors does not fit.*\(2, 3\)"):
        model.load_state_dict(rg.load(tmp_path / "narrow.safetensors")["model"])
    assert model.bias.tolist() == before
