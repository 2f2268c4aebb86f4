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


def counts_in_a_global(x):
    global CALLS
    CALLS += 1  # here
    return x


def counts_in_an_attribute(x):
    STATE.count += 1  # here
    return x


def counts_in_an_item(x):
    TOTALS["count"] += 1  # here
    return x


def counts_in_an_array(x):
    ARRAY[0] += 1  # here
    return x


def pops_a_list(x):
    return x * QUEUE.pop()  # here


def advances_an_iterator(x):
    return x * next(COUNTER)  # here


def keeps_a_tensor(x):
    STATE.last = x * 2  # here
    return x


def schedules(x):
    OPTIMIZER.param_groups[0]["lr"] *= 0.5  # here
    return x


def python_state():
    return repr((CALLS, STATE, TOTALS, QUEUE, ARRAY, OPTIMIZER))


@pytest.mark.parametrize(
    "function",
    [
        *(branches_on_item, branches_on_a_tensor, reads_as_numpy, makes_an_optimizer),
        *(draws_from_numpy, draws_from_python, draws_from_a_captured_generator),
        *(counts_in_a_global, counts_in_an_attribute, counts_in_an_item, counts_in_an_array),
        *(pops_a_list, advances_an_iterator, keeps_a_tensor, schedules),
    ],
)
def test_the_error_names_the_line_and_nothing_changes(function):
    lines, first = inspect.getsourcelines(function)
    line = first + next(place for place, text in enumerate(lines) if "# here" in text)
    before, compiled = python_state(), rg.compile(lambda x: function(x))
    for _ in range(2):
        with pytest.raises(rg.TraceError, match=rf"test_compile_errors\.py:{line}\b"):
            compiled(X)
    assert python_state() == before


def test_a_module_may_not_count_its_calls():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.count = 0

        def forward(self, x):
            self.count += 1
            return x

    model = Counting()
    with pytest.raises(rg.TraceError, match=r"self\.count \+= 1"):
        rg.compile(model)(X)
    assert model.count == 0


def test_a_module_may_not_grow():
    model = nn.Sequential(nn.ReLU())
    with pytest.raises(rg.TraceError, match="changes Sequential"):
        rg.compile(lambda x: model.append(nn.ReLU())(x))(X)
    assert len(model) == 1


def test_a_closure_may_not_count_its_calls():
    count = 0

    def function(x):
        nonlocal count
        count += 1
        return x

    with pytest.raises(rg.TraceError, match=r"count \+= 1"):
        rg.compile(function)(X)
    assert count == 0


def test_an_escaped_tensor_cannot_be_used():
    kept = []
    rg.compile(lambda x: kept.append(x * 2))(X)
    for use in (lambda t: t + 1, rg.Tensor.numpy, rg.compile(lambda t: t)):
        with pytest.raises(rg.TraceError):
            use(kept[0])


def test_backward_cannot_reach_a_result_from_outside():
    loss = rg.compile(nn.Linear(2, 1))(X).sum()
    with pytest.raises(rg.TraceError, match="backward"):
        loss.backward()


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


def test_an_object_cannot_be_returned():
    with pytest.raises(rg.TraceError, match="cannot return a SimpleNamespace"):
        rg.compile(lambda x: SimpleNamespace(x=x))(X)


def test_a_row_picked_by_a_tensor_is_not_read_after_its_source_changes():
    def swap(x, i, keep):
        old = x[i].clone() if keep else x[i]
        x[i] = 0
        return old

    compiled = rg.compile(swap)
    with pytest.raises(rg.TraceError, match="source has changed"):
        compiled(rg.ones(2, 2), rg.tensor(1), False)
    assert compiled(rg.ones(2, 2), rg.tensor(1), True).tolist() == [1, 1]
