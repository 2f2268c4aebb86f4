"""A state dict in shards loads by its index."""

import io
import json

import numpy as np
import pytest
import safetensors.numpy

import replaygrad as rg
from test_pytorch_files import archive, whole

FILES = {"b": "two.safetensors", "a": "one.safetensors", "c": "three.bin", "d": "one.safetensors"}


@pytest.fixture
def index(tmp_path):
    safetensors.numpy.save_file({"a": np.ones(1), "d": np.arange(2)}, tmp_path / FILES["a"])
    rg.save({"b": rg.tensor(2.0)}, tmp_path / FILES["b"])
    (tmp_path / FILES["c"]).write_bytes(archive({"c": whole(np.array([3]))}))
    return tmp_path / "model.safetensors.index.json"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_the_keys_come_in_the_order_of_the_index(index, encoding, monkeypatch):
    index.write_text(json.dumps({"metadata": {}, "weight_map": FILES}, indent=2), encoding)
    monkeypatch.chdir(index.parent)
    with open(index, "rb") as file:
        for source in index, index.name, file:
            found = [(key, value.tolist()) for key, value in rg.load(source).items()]
            assert found == [("b", 2), ("a", [1]), ("c", [3]), ("d", [0, 1])]


@pytest.mark.parametrize(
    ("file", "error", "message"),
    [
        ("absent", FileNotFoundError, "shard is missing.*absent"),
        ("..", FileNotFoundError, "shard is missing"),
        ("two.safetensors", ValueError, "two.safetensors holds 'a', which it does not"),
        ("./one.safetensors", ValueError, "not the name of a file beside"),
        (["one.safetensors"], ValueError, "not the name of a file beside"),
        ("model.safetensors.index.json", ValueError, "is the index of a sharded model"),
    ],
)
def test_a_wrong_shard_is_named(index, file, error, message):
    index.write_text(json.dumps({"weight_map": FILES | {"a": file}}))
    with pytest.raises(error, match=message):
        rg.load(index)


def test_a_damaged_shard_is_named(index):
    index.write_text(json.dumps({"weight_map": FILES}))
    shard = index.with_name(FILES["a"])
    shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(ValueError, match=r"one\.safetensors is cut short"):
        rg.load(index)


def test_an_index_that_is_not_json_is_named_with_the_place(index):
    index.write_text('{"weight_map":\n{"a": "one.safetensors"')
    with pytest.raises(ValueError, match=r"index of shards, but is not JSON.*line 2"):
        rg.load(index)


def test_an_index_in_memory_asks_for_its_path():
    with pytest.raises(ValueError, match="pass its path"):
        rg.load(io.BytesIO(json.dumps({"weight_map": FILES}).encode()))
