"""What a replay could not repeat raises `TraceError`, with the user's line."""

import inspect
import itertools
import random
from types import SimpleNamespace

import numpy as np
import pytest

import replaygrad as rg
from replaygrad import nn, optim

X = np.ones(2, np.float32)
CALLS, COUNTER = 0, itertools.count()
GENERATOR = np.random.default_rng(0)
STATE = SimpleNamespace(count=0)
TOTALS, QUEUE, ARRAY = {"count": 0}, [1.0, 2.0], np.zeros(2)
OPTIMIZER = optim.SGD([nn.Parameter(rg.ones(2))], lr=0.5)


def branches_on_item(x):
    return x if x.sum().item() > 0 else -x  # here


def branches_on_a_tensor(x):
    return x if x.sum() > 0 else -x  # here


def reads_as_numpy(x):
    return np.exp(x)  # here


def makes_an_optimizer(x):
    optim.Adam(OPTIMIZER.param_groups[0]["params"]).step()  # here


def draws_from_numpy(x):
    return x * np.random.rand()  # here


def draws_from_python(x):
    return x * random.random()  # here


def draws_from_a_captured_generator(x):
    return x * GENERATOR.normal()  # here


def counts_in_an_array(x):
    ARRAY[0] += 1  # here
    return x


def advances_an_iterator(x):
    return x * next(COUNTER)  # here


def keeps_a_view(x):
    STATE.last = OPTIMIZER.param_groups[0]["params"][0].detach()  # here
    return x


def keeps_a_generator(x):
    STATE.last = (x * i for i in range(2))  # here
    return x


def change_and_call(function, x):
    global CALLS
    CALLS += 1
    STATE.count += 1
    TOTALS["count"] += QUEUE.pop()
    OPTIMIZER.param_groups[0]["lr"] *= 0.5
    return function(x)


def python_state():
    return repr((CALLS, STATE, TOTALS, QUEUE, ARRAY, OPTIMIZER))


@pytest.mark.parametrize(
    "function",
    [
        *(branches_on_item, branches_on_a_tensor, reads_as_numpy, makes_an_optimizer),
        *(draws_from_numpy, draws_from_python, draws_from_a_captured_generator),
        *(counts_in_an_array, advances_an_iterator, keeps_a_view, keeps_a_generator),
    ],
)
def test_the_error_names_the_line_and_nothing_changes(function):
    lines, first = inspect.getsourcelines(function)
    line = first + next(place for place, text in enumerate(lines) if "# here" in text)
    before, compiled = python_state(), rg.compile(lambda x: change_and_call(function, x))
    for _ in range(2):
        with pytest.raises(rg.TraceError, match=rf"test_compile_errors\.py:{line}\b"):
            compiled(X)
    assert python_state() == before


def test_an_escaped_tensor_cannot_be_used():
    def fail(x):
        raise KeyError(x * 2)

    with pytest.raises(KeyError) as caught:
        rg.compile(fail)(rg.ones(2))
    for use in (lambda t: t + 1, rg.Tensor.numpy, rg.compile(lambda t: t)):
        with pytest.raises(rg.TraceError):
            use(caught.value.args[0])


def test_an_array_argument_cannot_be_written():
    with pytest.raises(rg.TraceError, match="from_numpy"):
        rg.compile(lambda x: x.add_(1))(X)
    assert X.tolist() == [1, 1]


@pytest.mark.parametrize(
    "change", [lambda terms: terms.append(1), lambda terms: terms.__setitem__(0, terms[0] + 1)]
)
def test_a_change_to_a_container_argument_is_not_lost(change):
    with pytest.raises(rg.TraceError, match="argument"):
        rg.compile(change)([rg.ones(2)])


def test_a_row_picked_by_a_tensor_is_not_read_after_its_source_changes():
    def swap(x, i, keep):
        old = x[i].clone() if keep else x[i]
        x[i] = 0
        return old

    compiled = rg.compile(swap)
    with pytest.raises(rg.TraceError, match="source has changed"):
        compiled(rg.ones(2, 2), rg.tensor(1), False)
    assert compiled(rg.ones(2, 2), rg.tensor(1), True).tolist() == [1, 1]
