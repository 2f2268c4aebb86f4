"""Tables, iterables and memory maps train as the plain arrays that they stand for."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import replaygrad as rg
from replaygrad import nn, optim
from replaygrad.nn import functional as F
from replaygrad.utils.data import DataLoader

X = np.random.default_rng(0).standard_normal((22, 3))
X[:, 1], X[:, 2] = np.round(X[:, 1]), X[:, 2] > 0
Y = (X[:, 0] > X[:, 1]).astype(np.int64)
TABLE = pd.DataFrame(X, columns=["size", "count", "flag"], index=np.arange(22)[::-1] // 2)
MIXED = TABLE.astype({"count": "int8", "flag": bool})
PARTS = [(X[at : at + 8], Y[at : at + 8]) for at in range(0, 22, 8)]


def make_step():
    rg.manual_seed(0)
    model = nn.Linear(3, 2).double()
    return rg.TrainStep(model, F.cross_entropy, optim.SGD(model.parameters(), 0.1))


def fitted(data, epochs=2, **options):
    step = make_step()
    metrics = {"hits": lambda output, y: (output.argmax(1) == y).double().mean()}
    options = {"validation": data, "metrics": metrics, **options}
    return rg.fit(step, data, epochs=epochs, **options), step.stats().traces


@pytest.mark.parametrize(
    ("table", "kind"),
    [
        (TABLE, "int64"),
        (MIXED, "uint8"),
        (MIXED.convert_dtypes(), "Int32"),
        (MIXED.astype({"count": "category", "flag": "category"}), "category"),
        (MIXED.astype(object), object),
    ],
)
def test_pandas_trains_as_its_numbers_in_their_order(table, kind):
    labels = pd.Series(Y, index=[f"row {n}" for n in range(22)]).astype(kind)
    assert fitted((table, labels), batch_size=8) == fitted((X, Y), batch_size=8)
    parts = [(table.iloc[at : at + 8], labels.iloc[at : at + 8]) for at in range(0, 22, 8)]
    assert fitted(parts) == fitted(PARTS)
    doubled = rg.compile(lambda x: x * 2)
    assert [doubled(x).tolist() for x, _ in parts] == [(x * 2).tolist() for x, _ in PARTS]
    assert doubled.stats().traces == 2


def test_the_values_of_a_mixed_table_train_as_its_numbers():
    assert fitted((MIXED.values, Y.astype(object)), batch_size=8) == fitted((X, Y), batch_size=8)
    assert next(iter(DataLoader(list(MIXED.values), 22))).tolist() == X.tolist()


def test_the_rows_of_a_mixed_table_collate():
    (batch,) = DataLoader([MIXED.iloc[row] for row in range(22)], 22)
    assert batch.tolist() == X.tolist()


def test_bool_columns_do_not_widen_float32_ones():
    assert rg.tensor(MIXED.astype({"size": "Float32"})).dtype == rg.float32


@pytest.mark.parametrize("kind", ["Float32", "Int64", "boolean"])
def test_a_missing_value_becomes_nan(kind):
    table = pd.DataFrame({"a": pd.array([1, None], kind), "b": [True, False]})
    np.testing.assert_array_equal(rg.tensor(table).numpy(), [[1, 1], [np.nan, 0]])
    np.testing.assert_array_equal(rg.tensor(table["a"]).numpy(), [1, np.nan])


@pytest.mark.parametrize(
    "cells",
    ["7", pd.Categorical(["a", "b"] * 11), pd.Timestamp(0), pd.Timedelta(1), 1j, None, [[1]] * 22],
)
def test_a_column_that_is_not_numbers_is_named(cells):
    table, step = TABLE.assign(count=cells), make_step()
    for use in (rg.tensor, lambda x: step(x, Y), lambda x: fitted((x, Y), batch_size=8)):
        with pytest.raises(TypeError, match=r"column 'count'.*encode it"):
            use(table)
    with pytest.raises(TypeError, match="Series 'count'"):
        step(X, table["count"])


def test_a_change_of_a_captured_table_counts():
    table = MIXED.convert_dtypes()
    scaled = rg.compile(lambda scale: scale * rg.tensor(table))
    scaled(np.ones(3))
    table.iloc[0, 1] = 9
    assert scaled(np.ones(3))[0, 1].item() == 9


class Stream:
    """An iterable with no length."""

    def __init__(self, parts):
        self.parts = parts

    def __iter__(self):
        yield from self.parts


def test_any_iterable_of_batches_trains_as_the_list():
    assert fitted(Stream(PARTS)) == fitted(PARTS)
    assert fitted(iter(PARTS), 1, validation=iter(PARTS)) == fitted(PARTS, 1)


@pytest.mark.parametrize("name", ["data", "validation"])
def test_a_feed_that_one_pass_uses_up_is_refused(name):
    options = {"step": make_step(), "data": PARTS, "epochs": 2}
    with pytest.raises(TypeError, match=f"{name} is an iterator"):
        rg.fit(**options | {name: (part for part in PARTS)})
    with pytest.raises(ValueError, match="each pass must start anew"):
        rg.fit(**options | {name: Stream(iter(PARTS))})


@pytest.mark.parametrize("kind", ["<f8", ">f4", "f2"])
def test_a_memory_map_trains_as_its_copy(tmp_path, kind):
    np.save(tmp_path / "x.npy", X.astype(kind))
    np.save(tmp_path / "y.npy", Y.astype(np.uint8))
    mapped = tuple(np.load(tmp_path / name, mmap_mode="r") for name in ("x.npy", "y.npy"))
    assert fitted(mapped, batch_size=8) == fitted((X.astype(kind), Y), batch_size=8)


UNDER_A_LIMIT = """
import re, resource, sys
import numpy as np
import replaygrad as rg

with open("zeros", "wb") as file:
    file.truncate(128 << 20)
x = np.memmap("zeros", sys.argv[1], "r").reshape(-1, 1024)
y = np.ones(len(x), np.uint8)
model = rg.nn.Linear(1024, 2)
step = rg.TrainStep(model, rg.nn.functional.cross_entropy, rg.optim.SGD(model.parameters(), 0.1))
step(x[:256], y[:256])

# The limit counts private memory, which a mapped file is not.
used = int(re.search(r"VmData:\\s+(\\d+)", open("/proc/self/status").read())[1]) << 10
resource.setrlimit(resource.RLIMIT_DATA, (used + (64 << 20),) * 2)
try:
    np.array(x)
    sys.exit("the limit lets a copy through")
except MemoryError:
    pass
for batch in rg.batches(x, y, batch_size=256):
    step(*batch)
history = rg.fit(step, (x, y), epochs=1, batch_size=256, validation=(x, y))
assert step.stats().replays == 1 + 2 * len(x) // 256
assert history["val_loss"][0] < 0.1
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on private memory")
@pytest.mark.parametrize("kind", ["f4", ">f8", "f2"])
def test_a_memory_map_trains_where_no_copy_of_it_would_fit(tmp_path, kind):
    command = [sys.executable, "-c", UNDER_A_LIMIT, kind]
    finished = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    # Nothing on stderr, which is a pipe: no progress bar.
    assert (finished.returncode, finished.stdout, finished.stderr) == (0, "", "")
