"""The package's top modules import one way: down the layers, and in no circle within a layer."""

import ast
import graphlib
import importlib.util
from pathlib import Path

import pytest

import replaygrad as rg

# From the bottom. The native module has no Python source, and imports none.
LAYERS = {
    "base": ["_core", "_base"],
    "tensors": [
        *("_tensors", "autograd", "linalg", "special", "signal", "random", "version"),
        *("cpu", "gpu", "cuda", "amp", "accelerator", "backends"),
    ],
    "models": ["nn", "optim", "distributions", "func", "utils", "_checkpoint"],
    "compile": ["_compile"],
    "training": ["_training"],
    "integrations": ["sklearn", "onnx", "distributed", "torch"],
    "entry points": ["_demo", "_old_names", "_submodules", "serialization", "__init__", "__main__"],
}
HEIGHTS = {top: height for height, tops in enumerate(LAYERS.values()) for top in tops}

ROOT = Path(rg.__file__).parent
SOURCES = {
    file.relative_to(ROOT).as_posix(): file.read_text("utf-8") for file in ROOT.rglob("*.py")
}


def top_of(file):
    return file.split("/")[0].removesuffix(".py")


def imports_of(file, source):
    """Each full name that a file imports, also in a function or under `TYPE_CHECKING`."""
    package = ".".join(["replaygrad", *file.split("/")[:-1]])
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def violations(sources):
    tops = {"_core", *map(top_of, sources)}
    found = {f"{top} is in no layer" for top in tops - HEIGHTS.keys()}
    found |= {f"{top} is in a layer, but does not exist" for top in HEIGHTS.keys() - tops}
    edges = {top: set() for top in tops}
    for file, source in sources.items():
        own = top_of(file)
        for name in imports_of(file, source):
            package, first, *_ = *name.split("."), None
            other = first if first in tops else "__init__"
            if package != "replaygrad" or other == own or {own, other} - HEIGHTS.keys():
                continue
            if HEIGHTS[other] > HEIGHTS[own]:
                found.add(f"{file} imports {other}, which is above it")
            else:
                edges[own].add(other)
    try:
        graphlib.TopologicalSorter(edges).prepare()
    except graphlib.CycleError as error:
        found.add(f"a circle: {', '.join(sorted(set(error.args[1])))}")
    return sorted(found)


def test_imports_follow_the_layers():
    assert violations(SOURCES) == []


UPWARD = "nn/planted.py imports _compile, which is above it"


@pytest.mark.parametrize(
    ("file", "source", "expected"),
    [
        ("nn/planted.py", "from .._compile.guards import Guard", UPWARD),
        ("nn/planted.py", "from .. import _compile", UPWARD),
        ("nn/planted.py", "import replaygrad._compile.guards", UPWARD),
        ("nn/planted.py", "def f():\n    from .._compile import guards", UPWARD),
        ("nn/planted.py", "if TYPE_CHECKING:\n    from replaygrad._compile import guards", UPWARD),
        ("nn/planted.py", "from .. import Tensor", UPWARD.replace("_compile", "__init__")),
        ("nn/planted.py", "import replaygrad", UPWARD.replace("_compile", "__init__")),
        ("nn/planted.py", "from ..optim import SGD", "a circle: nn, optim"),
        ("planted.py", "", "planted is in no layer"),
    ],
)
def test_a_planted_import_is_caught(file, source, expected):
    needed = {"optim/base.py": "from .. import nn"} | {f"{top}.py": "" for top in HEIGHTS}
    assert violations(needed) == []
    assert violations(needed | {file: source}) == [expected]
