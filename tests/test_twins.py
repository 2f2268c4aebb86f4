"""Small programs give the results and the state of an eager twin, through the early audits too."""

import csv
import io
import json
import logging
import math
import queue
import sys
import textwrap
import threading
from collections import Counter, OrderedDict
from contextlib import redirect_stdout

import numpy as np
import pytest

import replaygrad as rg
from replaygrad import nn

PRELUDE = """
import argparse, collections, configparser, contextvars, functools, itertools, json, math
import operator, statistics, threading
from types import SimpleNamespace
import numpy as np
import replaygrad as rg
class Plain: pass
c = Plain()
"""
CALLS = 20


def plain(value):
    if isinstance(value, rg.Tensor):
        return str(value.dtype), np.round(value.detach().numpy().astype(float), 4).tolist()
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "keys"):
        return {key: plain(value[key]) for key in value}
    return round(value, 4) if isinstance(value, float) else value


def run(wrap, setup, body, change, state):
    scope = {"__name__": "twin"}
    body = textwrap.indent(body if "return" in body else f"return {body}", " ")
    exec(f"{PRELUDE}{setup}\ndef f(x):\n{body}", scope)
    function, seen = wrap(scope["f"]), []
    for call in range(CALLS):
        if call % 6 == 5:
            exec(change, scope)
        result = plain(function(rg.tensor([-1.0, 2.0, 3.0]) + call))
        seen.append((result, plain(eval(state, scope))))
    return seen, function


def check(setup, body, change="", state="None", traces=CALLS):
    expected, _ = run(lambda f: f, setup, body, change, state)
    found, compiled = run(rg.compile, setup, body, change, state)
    assert found == expected
    assert compiled.stats().traces <= traces


NESTED = "rows = [[1.0], [2.0]]"


@pytest.mark.parametrize(
    ("setup", "body", "change"),
    [
        ("c.a = Plain(); c.a.b = 1.0", "x * functools.reduce(getattr, 'ab', c)", "c.a.b += 1"),
        (NESTED, "x * sum(itertools.chain.from_iterable(rows))", "rows[0][0] += 1"),
        (NESTED, "x * sum(map(len, rows))", "rows[0].append(5.0)"),
        (NESTED, "x * len(sum(rows, []))", "rows[0].append(5.0)"),
        (NESTED, "x * min(rows)[0]", "rows[0][0] += 1"),
        ("rows = [np.ones(3, 'f')] * 2", "x * rg.tensor(sum(rows))", "rows[0] += 1"),
        ("pairs = [['a', 1.0]]", "x * dict(pairs)['a']", "pairs[0][1] += 1"),
        ("d = dict(a=1.0, b=2.0)", "x * sum(map(d.get, 'ab'))", "d['a'] += 2"),
        ("d = dict(a=1.0, bb=2.0)", "x * len(max(d, key=d.get))", "d['a'] += 2"),
        ("a = np.arange(9.0).reshape(3, 3)", "x * float(a[0][1])", "a += 1"),
        ("a = np.ones(3, 'f')", "x * rg.from_numpy(a[:])", "a += 1"),
        ("", "x * rg.from_numpy(np.arange(3, dtype='f'))", ""),
        ("Plain.k = 1.0", "x * vars(Plain)['k']", "Plain.k += 1"),
        ("def g(a=[1.0]): return a[0]", "x * g()", "g.__defaults__[0][0] += 1"),
        ("a, b = SimpleNamespace(k=1), SimpleNamespace(k=1)", "x * (a == b)", "a.k += 1"),
        ("a = argparse.Namespace()", "x * ('w' in a)", "a.w = 1"),
        ("c.w = 1.0", "x * c.w", "c.__dict__ = {'w': c.w + 1}"),
        ("d = [1.0]; v = contextvars.ContextVar('v', default=d)", "x * v.get()[0]", "d[0] += 1"),
        ("c.h = [1]", "x * (c.h in ([2], [4]))", "c.h = [c.h[0] + 1]"),
        ("c.h = [1]", "own = []\nown[:] = c.h\nreturn x * own[0]", "c.h = [c.h[0] + 1]"),
        ("c.h = [1, 2]", "x * next(itertools.starmap(operator.add, [c.h]))", "c.h[0] += 1"),
        ("c.h = []", "x * len([*filter(None, [c.h])])", "c.h = [1]"),
        ("m = rg.nn.ReLU()", "x * (collections.OrderedDict(key=m)['key'] is m)", ""),
        ("g = functools.lru_cache(2)(lambda n: rg.ones(3) * n)", "x * g(1) * g(2) * g(3)", ""),
        ("stop = threading.Event()", "x * stop.is_set()", "stop.set()"),
        ("k = 1.0; g = functools.cache(lambda: k)", "x * g()", "k += 1; g.cache_clear()"),
        (
            "ini = configparser.ConfigParser(); ini['a'] = {'w': '1'}",
            "x * ini.getfloat('a', 'w')",
            "ini['a']['w'] += '1'",
        ),
    ],
)
def test_a_change_behind_a_built_in_is_seen(setup, body, change):
    check(setup, body, change, traces=5)


@pytest.mark.parametrize(
    "body",
    [
        "x * len(json.dumps({'n': c.n}))",
        "x * statistics.mean([c.b, 1.0])",
        "x * len(collections.deque(range(9), maxlen=c.n))",
        "x * pow(7, c.n, 5)",
        "rg.tensor(np.ones(3, 'f') * c.b)",
        "x[c.mask]",
        "x * 2 if c.k > 2 else x",
        "x * (c.k is first)",
        "x * (c.k in {first: 1})",
        "x * known.get(c.k, 5)",
        "x * {c.k: 5}.get(first, 1)",
        "x * (id(c.k) == id(first)) + operator.is_not(c.k, first)",
    ],
)
def test_a_setting_that_has_changed_is_still_an_ordinary_object(body):
    setup = "c.n, c.b, c.mask = 2, 0.5, rg.tensor([True, False, True])\n"
    setup += "first = c.k = rg.tensor(2); known = {first: 2}"
    change = "c.n += 4; c.b *= 2; c.mask = ~c.mask; c.k = c.k + 1 if c.k is first else first"
    check(setup, body, change, traces=5)


@pytest.mark.parametrize(
    ("setup", "body", "change", "state"),
    [
        (
            "first = c.h = rg.ones(3)",
            "c.h = x if c.h is first else c.h / 2 + x\nreturn 0",
            "",
            "c.h",
        ),
        ("c.s = [rg.ones(3), rg.ones(3)]", "c.s = [h / 2 + x for h in c.s]\nreturn 0", "", "c.s"),
        ("c.s = {'h': rg.ones(3)}", "c.s = {'h': c.s['h'] / 2 + x}\nreturn 0", "", "c.s"),
        ("c.s = [rg.ones(3)]", "c.s[0] = c.s[0] + x\nreturn 0", "c.s = [rg.ones(3)]", "c.s"),
        ("log = []", "global log\nlog += [x.sum().item()]\nreturn 0", "log = []", "log"),
        ("c.log = []", "c.log.append(x * 2)\nreturn c.log", "c.log = []", "c.log"),
        ("c.n = 0", "c.n += 1\nreturn x * float(np.clip(c.n / 8, 0, 1))", "", "c.n"),
        ("d = {'n': 0.0}", "d['n'] += x.sum().item()\nreturn d", "d['n'] = 0.0", "d"),
        ("m = rg.nn.Identity()", "m.seen = m.flag = x * 2\nreturn 0", "", "m.seen"),
        ("", "c.d = collections.UserDict(a=x * 2)\nreturn 0", "", "c.d"),
        ("", "c.a = argparse.Namespace(rows=[x * 2])\nreturn 0", "", "c.a.rows"),
        ("", "rg.tensor(min(1, x.sum().item() / 100))", "", "None"),
        ("", "c.t = rg.from_numpy(np.ones(3, 'f'))\nreturn x + c.t", "c.t.add_(1)", "c.t"),
        ("", "np.float64(2) * x.sum().item()", "", "None"),
        ("", "c.t = x * 2\nc.t.tag = 3\nreturn 0", "", "c.t.tag"),
        ("", "n = (x > 0).sum().item()\nreturn x / max(n, 1), x.sum().item() / n", "", "None"),
        ("", "v = x.norm().item()\nreturn v**2, math.sqrt(v), math.exp(-v), math.log(v)", "", "0"),
    ],
)
def test_usual_state_settles(setup, body, change, state):
    check(setup, body, change, state, traces=5)


@pytest.mark.parametrize(
    "body",
    [
        "todo[:] = [1]\nfor n in todo:\n if n < 3: todo.append(n + 1)\nreturn x * len(todo)",
        "rows[0].append(1)\nreturn x * sum(map(len, rows))",
        "c.log.append(1)\nreturn x * len(c.log) + len(alias)",
    ],
)
def test_an_addition_is_seen_by_what_reads_the_list(body):
    setup = f"todo = []; {NESTED}; alias = c.log = []"
    check(setup, body, "c.log = []", "todo, rows, c.log, alias")


@pytest.mark.parametrize(
    ("function", "value"), [(math.exp, 1e3), (math.log, 0), (lambda v: 1 / v, 0)]
)
def test_arithmetic_that_fails_on_an_item_applies_nothing(function, value):
    total, results = rg.zeros(()), []
    step = rg.compile(lambda x: (total.add_(1), results.append(function(x.item()))))
    step(rg.tensor(2.0))
    with pytest.raises(ValueError, match="from item"):
        step(rg.tensor(float(value)))
    assert (total.item(), results) == (1, [function(2.0)])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("c.kept = {'a': x * 2}.values()", "stores a dict_values"),
        ("c.kept = ValueError(x * 2)", "stores a ValueError"),
        ("rg.from_numpy(np.zeros(3, 'f')).add_(x)", "use tensor"),
        ("raw.append(1)", "changes raw"),
        ("jobs.put(2); jobs.qsize()", "has written to"),
        ("jobs.get()", "takes from the queue jobs"),
    ],
)
def test_what_no_replay_could_do_is_refused_with_nothing_changed(body, message):
    raw, jobs = bytearray(), queue.Queue()
    jobs.put(1)
    scope = {"__name__": "twin", "raw": raw, "jobs": jobs}
    exec(f"{PRELUDE}def f(x): {body}", scope)
    with pytest.raises(rg.TraceError, match=message):
        rg.compile(scope["f"])(rg.ones(3))
    assert (vars(scope["c"]), raw, jobs.qsize()) == ({}, bytearray(), 1)


def test_what_is_written_to_a_captured_file_is_written_by_each_call():
    def written(wrap):
        file, *consoles = (io.StringIO() for _ in range(3))
        table = csv.writer(file)

        def step(x):
            table.writerow(row := [x.sum().item()])
            row[0] = "later"
            print(x.max().item(), file=file)
            json.dump({"low": x.min().item()}, file)
            return file.write("\n") + sys.stdout.write("..")

        step, lengths = wrap(step), []
        for call in range(CALLS):
            with redirect_stdout(consoles[call % 2]):
                lengths.append(step(rg.arange(3.0) + call))
        return [each.getvalue() for each in (file, *consoles)], lengths

    assert written(rg.compile) == written(lambda f: f)


def test_an_audit_does_not_write_a_file_again(tmp_path):
    @rg.compile
    def step(x):
        with open(tmp_path / "log", "a") as file:
            file.write("traced\n")

    for _ in range(CALLS):
        step(rg.ones(1))
    assert (tmp_path / "log").read_text() == "traced\n"


def test_a_message_names_the_users_line(caplog):
    def step(x):
        logging.getLogger("twin").warning("hello")

    rg.compile(step)(rg.ones(1))
    assert [record.funcName for record in caplog.records] == ["step"]


def test_a_run_that_starts_again_does_not_wait_for_its_own_lock():
    class Late:
        def __lt__(self, other):
            return True

    lock = threading.Lock()

    @rg.compile
    def step(x):
        assert lock.acquire(timeout=5)
        sorted([Late(), Late()])
        lock.release()
        return x + 1

    assert step(rg.ones(())).item() == 2 and not lock.locked()


@pytest.mark.parametrize(
    ("make", "own"),
    [
        (dict, lambda d: d.clear()),
        (OrderedDict, lambda d: d.move_to_end("a")),
        (Counter, lambda d: d.update("a")),
        (dict, lambda d: d.update(b=5)),
    ],
)
def test_a_failed_trace_keeps_what_another_thread_stored(make, own):
    shared, gate = make(a=1, z=2), threading.Lock()

    def other():
        gate.acquire()
        shared["b"] = 3

    def step(x):
        own(shared)
        gate.release()
        thread.join()
        raise RuntimeError("stop")

    thread = threading.Thread(target=other)
    gate.acquire()
    thread.start()
    with pytest.raises(RuntimeError, match="stop"):
        rg.compile(step)(rg.ones(1))
    assert list(shared.items()) == [("a", 1), ("z", 2), ("b", 3)]


def test_threads_that_trace_one_function_do_not_spoil_each_others_plans():
    class Net(nn.Module):
        def forward(self, x):
            return sum(x * n for n in range(50))

    def work():
        compiled = rg.compile(Net())
        for size in range(1, 9):
            assert compiled(rg.ones(size)).sum().item() == 1225 * size
        traces.append(compiled.stats().traces)

    traces, interval = [], sys.getswitchinterval()
    threads = [threading.Thread(target=work) for _ in range(4)]
    sys.setswitchinterval(1e-4)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert traces == [8] * 4


@pytest.mark.parametrize("wrap", ["tensor", "from_numpy"])
def test_a_column_of_a_table_is_read_anew_when_it_or_its_labels_change(wrap):
    pytest.importorskip("pandas")
    setup = "import pandas; df = pandas.DataFrame({'w': [1.0, 2, 3], 'v': [4.0, 5, 6]})"
    change = "df.columns = df.columns[::-1]; df.loc[0, 'w'] += 1"
    check(setup, f"x * rg.{wrap}(df['w'].to_numpy())", change, traces=5)


@pytest.mark.parametrize(
    ("setup", "body"),
    [
        ("c.held = []", "c.held.append(1)\nreturn x * len(other)"),
        ("c.held = []", "c.held.append(1); other.append(2); c.held.append(3)\nreturn 0"),
        ("c.held = [rg.ones(())]", "other[0] = x.sum()\nreturn x * c.held[0]"),
    ],
)
def test_a_variable_list_may_become_one_that_the_function_has_another_name_for(setup, body):
    setup += "; other = [rg.ones(())]; later = iter([[*c.held], other, [*c.held]])"
    check(setup, body, "c.held = next(later)", "c.held, other")
