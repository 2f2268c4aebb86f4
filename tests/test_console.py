"""Whatever the library prints, a console in any encoding can show."""

import ast
from pathlib import Path

import replaygrad as rg


def test_no_string_but_a_docstring_leaves_ascii():
    found = []
    for path in Path(rg.__file__).parent.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        constants = (n for n in nodes if isinstance(n, ast.Constant) and n not in docstrings)
        found += [(path.name, n.value) for n in constants if not str(n.value).isascii()]
    assert found == []


def test_reports_are_ascii():
    model, x = rg.nn.Linear(2, 2), rg.ones(3, 2)
    step = rg.TrainStep(model, rg.nn.MSELoss(), rg.optim.SGD(model.parameters()))
    with rg.profile() as profile:
        step(x, x)
    reports = [profile, step.explain(), rg.summary(model, x), rg.gradient_report(model), model, x]
    assert [report for report in map(str, reports) if not report.isascii()] == []
