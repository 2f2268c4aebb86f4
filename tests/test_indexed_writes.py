"""Compiled reads and writes of a few elements of a large tensor, which copy none of the rest."""

import numpy as np
import pytest

import replaygrad as rg

SHAPE = (300, 20, 8)
# Each runs on a NumPy array too. `at` has three different indices under 8, and `new` three numbers.
STATEMENTS = [
    "t[at] = new[:, None, None]",
    "t[at] += t[at + 1] * 2",
    "t[at[0]] = new[1]",
    "t[at] = 1; t[at * 2] = 2; t[9:11] = 3",
    "t[at, 3] = new[:, None]",
    "t[at, at, -at] = new",
    "t[at, :, at] = new[:, None]",
    "t[5::2, 1:][at, :4, 2] = new[:, None]",
    "t.swapaxes(0, 2)[at, at] = 7",
    "t[:, 0][at] = t[at, :, at][:, :8]",
]


def function_of(statement, table):
    code = compile(statement, "<statement>", "exec")
    return lambda at, new: exec(code, {"t": table, "at": at, "new": new})


def tables(kind):
    array = np.arange(np.prod(SHAPE), dtype="float32").reshape(SHAPE)
    if kind == "transposed":
        return array.copy(), rg.tensor(array.transpose(2, 0, 1).copy()).permute(1, 2, 0)
    return array.copy(), (rg.from_numpy if kind == "shared" else rg.tensor)(array)


@pytest.mark.parametrize("kind", ["own", "shared", "transposed"])
@pytest.mark.parametrize("statement", STATEMENTS)
def test_a_write_is_numpys_and_has_no_temporary_as_large_as_the_table(statement, kind):
    expected, table = tables(kind)
    compiled = rg.compile(function_of(statement.replace("swapaxes", "transpose"), table))
    for at in np.array([[1, 7, 2], [3, 4, 6]]):
        new = at.astype("float32") / -2
        function_of(statement, expected)(at, new)
        compiled(rg.tensor(at), rg.tensor(new))
        np.testing.assert_array_equal(table, expected)
    assert compiled.stats().traces == 1
    assert compiled.stats().arena_bytes < expected.nbytes / 8
    assert "output" not in compiled.explain().partition("plan")[2]


@pytest.mark.parametrize("kind", ["own", "shared"])
def test_a_bad_index_of_a_later_write_leaves_an_earlier_one_undone(kind):
    expected, table = tables(kind)
    compiled = rg.compile(function_of("t[at, 0] = 1; t[at * 100] = 2", table))
    with pytest.raises(IndexError):
        compiled(rg.tensor([1, 3]), None)
    np.testing.assert_array_equal(table, expected)


def test_a_read_between_two_writes_sees_the_first_and_an_earlier_one_neither():
    expected, table = tables("own")

    def shuffle(t, at):
        before = t * 1
        t[at] = 1
        between = t[at, :, at] * 1
        t[at] = 2
        return before, between, t[at] * 1

    found = rg.compile(lambda at: shuffle(table, at))(rg.tensor([1, 2]))
    for tensor, array in zip(found, shuffle(expected, np.array([1, 2])), strict=True):
        np.testing.assert_array_equal(tensor, array)


def test_shared_memory_is_not_written_in_place_while_an_argument_lies_in_it():
    array = np.arange(5000.0)
    table = rg.from_numpy(array)

    def swap(given):
        old = given * 1
        table[:2] = -1
        return old * table[0]

    compiled = rg.compile(swap)
    assert compiled(np.ones(2)).tolist() == [-1, -1]
    array[:2] = 3
    assert compiled(array[:2]).tolist() == [-3, -3]


def test_gradients_pass_through_a_few_elements_of_a_large_argument():
    def gradients(leaf, table, at, new):
        table[at, 3] = new[:, None] * 3
        return rg.autograd.grad(leaf[at, :, at].sum() * 2 + table[at].sum(), (leaf, new))

    def run(function):
        leaf, new = rg.ones(SHAPE, requires_grad=True), rg.ones(2, requires_grad=True)
        return function(leaf, rg.ones(SHAPE), rg.tensor([1, 2]), new)

    for found, expected in zip(run(rg.compile(gradients)), run(gradients), strict=True):
        np.testing.assert_array_equal(found, expected)
    assert expected.tolist() == [24, 24]
