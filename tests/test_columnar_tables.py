"""Tables of polars and pyarrow are read as those of pandas are."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import replaygrad as rg
from replaygrad.sklearn import MLPRegressor
from test_data_sources import X, Y, fitted, make_step

pl = pytest.importorskip("polars")
pa = pytest.importorskip("pyarrow")

TABLES = {
    "polars": pl.from_arrow,
    "pyarrow": lambda table: table,
    "record batch": lambda table: table.to_batches()[0],
    "pandas on pyarrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
}
each_table = pytest.mark.parametrize("make", TABLES.values(), ids=TABLES)


def table_with(count):
    return pa.table({"size": X[:, 0], "count": count, "flag": X[:, 2].astype(bool)})


@each_table
def test_a_table_trains_as_its_numbers(make):
    table, labels = make(table_with(X[:, 1].astype(np.int8))), make(pa.table({"y": Y}))["y"]
    assert fitted((table, labels), batch_size=8) == fitted((X, Y), batch_size=8)
    assert make_step()(table, labels).item() == make_step()(X, Y).item()
    assert rg.tensor([table, table]).tolist() == [X.tolist()] * 2


@each_table
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (pa.array([1, None, 0], pa.int8()), [1, np.nan, 0]),
        (pa.array([True, None, False]), [1, np.nan, 0]),
        (pa.array([Decimal("1.5"), None, Decimal(2)]), [1.5, np.nan, 2]),
        (pa.nulls(3), [np.nan] * 3),
    ],
    ids=["int", "bool", "decimal", "null"],
)
def test_a_null_becomes_nan(make, cells, expected):
    table = make(pa.table({"a": cells, "b": [0.5] * 3}))
    np.testing.assert_array_equal(rg.tensor(table).numpy().T, [expected, [0.5] * 3])
    np.testing.assert_array_equal(rg.tensor(table["a"]).numpy(), expected)


def test_a_dictionary_of_numbers_gives_its_values_and_its_nulls():
    column = pa.chunked_array([pa.array([5, None, 7]).dictionary_encode()])
    for given in (column, column.chunk(0), pd.Series(pd.arrays.ArrowExtensionArray(column))):
        np.testing.assert_array_equal(rg.tensor(given).numpy(), [5, np.nan, 7])


NOT_NUMBERS = {
    "date": pa.array([datetime.date(2024, 1, 1)] * 22),
    "timestamp": pa.array([datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC)] * 22),
    "time": pa.array([datetime.time(9)] * 22),
    "duration": pa.array([datetime.timedelta(1)] * 22),
    "string": pa.array(["7"] * 22),
    "category": pa.array(["a", "b"] * 11).dictionary_encode(),
    "list": pa.array([[1]] * 22),
}


@each_table
@pytest.mark.parametrize("kind", NOT_NUMBERS)
def test_a_column_that_is_not_numbers_is_named(make, kind):
    table = make(table_with(NOT_NUMBERS[kind]))
    uses = [rg.tensor, lambda x: rg.tensor([x]), lambda x: make_step()(x, Y)]
    for use in [*uses, lambda x: fitted((x, Y), batch_size=8)]:
        with pytest.raises(TypeError, match=r"column 'count.*encode it"):
            use(table)
    with pytest.raises(TypeError, match="encode it"):
        rg.tensor(table["count"])


def test_the_fields_of_a_polars_struct_are_columns():
    table = pl.DataFrame({"at": [{"x": 1, "y": 0.5}], "on": [{"day": datetime.date(2024, 1, 1)}]})
    assert rg.tensor(table["at"]).tolist() == [[1, 0.5]]
    with pytest.raises(TypeError, match=r"column 'on\.day'"):
        rg.tensor(table)


def test_an_estimator_names_a_column_of_dates():
    dated = pl.from_arrow(table_with(NOT_NUMBERS["date"]))
    model = MLPRegressor(hidden_layer_sizes=2).partial_fit(pl.from_arrow(table_with(X[:, 1])), Y)
    for use in (model.predict, lambda x: model.fit(x, Y)):
        with pytest.raises(TypeError, match="column 'count'"):
            use(dated)


def test_a_polars_column_of_arrays_gives_rows():
    assert rg.tensor(pl.Series(X.tolist(), dtype=pl.Array(pl.Float64, 3))).tolist() == X.tolist()


@pytest.mark.skipif(not hasattr(pl, "Int128"), reason="this polars has no Int128")
def test_the_widest_integers_of_polars_convert():
    assert rg.tensor(pl.Series([1, 2**62 + 1], dtype=pl.Int128)).tolist() == [1, 2**62 + 1]
