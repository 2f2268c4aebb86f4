"""Code with hooks in it does what the original does, and has its lines."""

import ast
import dis
import fractions
import inspect
import json.decoder
import pprint
import statistics
import textwrap
from types import CodeType, FunctionType

import pytest

import replaygrad as rg
from replaygrad._compile.following import instrument
from replaygrad._compile.following.bytecode import decode, encode
from replaygrad._compile.following.instrument import can_instrument, instrumented


def functions_of(*modules):
    owners = [x for m in modules for x in (m, *vars(m).values()) if x is m or isinstance(x, type)]
    names = {module.__name__ for module in modules}
    found = {x for owner in owners for x in vars(owner).values() if type(x) is FunctionType}
    return [x for x in found if x.__module__ in names and can_instrument(x.__code__)]


MODULES = ast, fractions, json.decoder, pprint, statistics, textwrap, inspect


def test_decoding_and_encoding_keeps_the_code():
    for function in functions_of(*MODULES):
        code = function.__code__
        listing, handlers = decode(code)
        copy = encode(code, listing, handlers, [[each[:2]] for each in listing])
        assert copy.co_code == code.co_code and copy.co_exceptiontable == code.co_exceptiontable
        assert list(copy.co_positions()) == list(code.co_positions())


def test_not_implemented_passes_through_a_hook():
    def double(x):
        return x * 2 if x.__eq__("text") is NotImplemented else x

    assert rg.compile(double)(rg.ones(1)).item() == 2


def with_hooks(code):
    constants = (
        with_hooks(x) if isinstance(x, CodeType) and can_instrument(x) else x
        for x in code.co_consts
    )
    return instrumented(code.replace(co_consts=tuple(constants)))


def work():
    tree = ast.parse(inspect.getsource(textwrap))
    numbers = [fractions.Fraction(n, 7) ** 2 for n in range(-20, 20)]
    with pytest.raises(statistics.StatisticsError):
        statistics.mean([])
    return (
        ast.unparse(tree),
        textwrap.fill(ast.dump(tree)[:3000], 37),
        pprint.pformat({"a": [numbers] * 2, "b": set(range(30))}),
        statistics.variance(numbers),
        statistics.quantiles(numbers),
        str(inspect.signature(statistics.correlation)),
    )


def test_the_standard_library_works_with_hooks_in_it(monkeypatch):
    expected = work()
    for function in functions_of(*MODULES):
        old, new = function.__code__, with_hooks(function.__code__)
        assert {x for _, x in dis.findlinestarts(new)} == {x for _, x in dis.findlinestarts(old)}
        monkeypatch.setattr(function, "__code__", new)
    assert work() == expected


def test_a_python_with_unknown_bytecode_is_refused(monkeypatch):
    monkeypatch.setattr(instrument, "_NEWEST_KNOWN", (3, 10))
    x, model = rg.ones(2, 3), rg.nn.Linear(3, 1)
    with pytest.raises(rg.TraceError, match=r"on Python up to 3\.10.*upgrade"):
        rg.compile(lambda x: x + 1)(x)
    assert rg.allclose(rg.compile(model)(x), model(x))
