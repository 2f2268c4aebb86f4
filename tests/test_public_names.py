"""Each public module lists its names, and each name is documented."""

import ast
import importlib
import inspect
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import replaygrad as rg
from replaygrad import _submodules

PATHS = {f"replaygrad.{path}" for path in _submodules._PATHS}
MODULES = [rg] + [
    importlib.import_module(found.name)
    for found in pkgutil.walk_packages(rg.__path__, "replaygrad.")
    if "._" not in found.name and found.name != "replaygrad.torch"
]
each_module = pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)


def public(names):
    return {name for name in names if not name.startswith("_")}


@each_module
def test_all_lists_the_public_names(module):
    assert len(set(module.__all__)) == len(module.__all__)
    if hasattr(module, "__path__"):
        unlisted = {"distributed", "onnx", "serialization", "sklearn", "torch", "random", "version"}
        unlisted |= {"int", "signal"}
        # PyTorch's paths become attributes as they are imported.
        unlisted |= {name for name in dir(module) if f"{module.__name__}.{name}" in PATHS}
        assert set(module.__all__) == public(dir(module)) - unlisted
    else:
        assert set(module.__all__) <= public(dir(module))


@each_module
def test_public_names_have_docstrings(module):
    named = {name: getattr(module, name) for name in module.__all__}
    undocumented = [
        name for name, thing in named.items() if thing is not None and not thing.__doc__
    ]
    for cls in filter(inspect.isclass, named.values()):
        for name in public(dir(cls)):
            member = getattr(cls, name)
            if (callable(member) or isinstance(member, property)) and not inspect.getdoc(member):
                undocumented.append(f"{cls.__name__}.{name}")
    assert undocumented == []


def test_one_import_brings_the_subpackages_and_nothing_heavy():
    script = (
        "import sys, replaygrad as rg\n"
        "rg.nn.functional, rg.optim.lr_scheduler, rg.autograd, rg.distributions, rg.utils.data\n"
        "print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"matplotlib", "safetensors", "torch", "tqdm"} & set(modules)


def declared(body):
    names = (
        getattr(node, "name", None) or getattr(getattr(node, "target", 0), "id", "_")
        for node in body
    )
    return {name for name in names if not name.startswith("__")}


def test_stub_declares_what_the_native_module_has():
    body = ast.parse(Path(rg.__file__).with_name("_core.pyi").read_text()).body
    assert public(declared(body)) == public(vars(rg._core))
    for node in body:
        if isinstance(node, ast.ClassDef):
            members = {name for name in vars(getattr(rg._core, node.name)) if name[:2] != "__"}
            assert declared(node.body) - {"_"} == members


def test_a_star_import_hides_no_more_of_pythons_names():
    assert {"int", "random", "signal"}.isdisjoint(rg.__all__) and rg.int is rg.int32
