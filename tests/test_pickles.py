"""Pickles name only public paths, and those of a release that named private ones still load.

Commit 4d5c09c wrote `fixtures/release-4d5c09c` by `pickle_cases.py`. The files must never change.
"""

import copy
import inspect
import io
import json
import pickle
import pkgutil
import subprocess
import sys
import typing
from pathlib import Path

import joblib
import numpy as np
import pytest

import replaygrad as rg
from pickle_cases import objects, outcomes, references
from replaygrad import serialization

RELEASE = Path(__file__).parent / "fixtures" / "release-4d5c09c"

# The estimators in it may come from another version of scikit-learn.
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


@pytest.fixture
def released_objects():
    pytest.importorskip("numpy._core", reason="NumPy 1.26.0 reads no pickle from NumPy 2")
    return RELEASE / "objects.pickle"


def names_in(saved):
    """The classes and functions of ours that loading a pickle looks up."""
    found = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            if module.startswith("replaygrad"):
                found.add(f"{module}.{name}")
            return super().find_class(module, name)

    Recorder(io.BytesIO(saved)).load()
    return found


def private(names):
    return sorted(name for name in names if "._" in name)


def through_new_process(file, loader):
    """Loads a file where nothing of ours is imported yet, and returns a new pickle of it."""
    script = (
        f"import pickle, sys, {loader}\n"
        f"sys.stdout.buffer.write(pickle.dumps({loader}.load(open(sys.argv[1], 'rb'))))"
    )
    return subprocess.check_output([sys.executable, "-c", script, file])


def assert_as_released(found):
    expected = json.loads((RELEASE / "expected.json").read_text("utf-8"))
    for kind, numbers in outcomes(found).items():
        # Adam magnifies the rounding in which instruction sets and later kernels differ.
        np.testing.assert_allclose(numbers, expected.pop(kind), rtol=2e-3, err_msg=kind)
    assert expected == {}


@pytest.mark.parametrize("prepare", [lambda x: x, copy.deepcopy], ids=["loaded", "copied"])
def test_released_objects_carry_on(released_objects, prepare):
    assert_as_released(prepare(pickle.loads(released_objects.read_bytes())))


@pytest.mark.parametrize("loader", ["pickle", "joblib"])
def test_released_objects_load_first_thing_and_are_saved_by_public_paths(released_objects, loader):
    saved = through_new_process(released_objects, loader)
    assert private(names_in(released_objects.read_bytes())) != []
    assert private(names_in(saved)) == []
    assert_as_released(pickle.loads(saved))


def test_released_references_lead_to_the_same_classes_and_functions():
    found = pickle.loads(through_new_process(RELEASE / "references.pickle", "pickle"))
    assert len(found) > 700
    for path, thing in found.items():
        assert inspect.unwrap(thing) is inspect.unwrap(pkgutil.resolve_name(path)), path


def test_a_module_that_no_release_had_is_still_missing():
    for name in ("replaygrad._nothing", "replaygrad._ops.nothing"):
        with pytest.raises(ModuleNotFoundError):
            __import__(name)


@pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))
def test_new_pickles_name_only_public_paths(protocol):
    annotated = rg.compile(rg.nn.functional.gelu)
    names = names_in(pickle.dumps((objects(), references(), annotated), protocol))
    assert private(names) == []
    assert names >= {
        f"replaygrad.{name}"
        for name in ("Tensor", "TrainStep", "tanh", "nn.Linear", "nn.functional.relu", "optim.Adam")
    }


def test_a_reference_loads_as_the_very_object():
    found = references()
    assert pickle.loads(pickle.dumps(found)) == found


def test_new_pickles_carry_on_in_a_new_process(tmp_path):
    found = objects()
    joblib.dump(found, tmp_path / "objects")
    saved = through_new_process(tmp_path / "objects", "joblib")
    assert outcomes(pickle.loads(saved)) == outcomes(found)


def test_serialization_lists_just_the_names_that_pickles_need():
    prefix = "replaygrad.serialization."
    results = [op(rg.ones(2)) for op in (rg.aminmax, rg.frexp, rg.histogram)]
    la, eye = rg.linalg, rg.eye(2)
    results += [op(eye) for op in (la.cholesky_ex, la.eigh, la.inv_ex, la.qr, la.slogdet, la.svd)]
    results += [rg.svd(eye), *(op(eye, eye) for op in (la.lstsq, la.solve_ex, rg.triangular_solve))]
    saved = pickle.dumps((objects(), results))
    needed = {name for name in names_in(saved) if name.startswith(prefix)}
    listed = {name for name in dir(serialization) if name[0] != "_"} - {*serialization.__all__}
    assert needed == {prefix + name for name in listed}


def test_a_method_that_is_an_op_under_another_name_pickles():
    methods = pickle.loads(pickle.dumps([rg.arange(2).float, rg.Tensor.clip_]))
    assert methods[0]().dtype is rg.float32
    assert methods[1] is rg.Tensor.clip_


def test_a_public_path_is_a_plain_string_and_functions_keep_their_source():
    assert type(rg.nn.Linear.__module__) is str
    assert "def forward(" in inspect.getsource(rg.nn.Linear.forward)
    assert repr(rg.nn.Linear) == "<class 'replaygrad.nn.Linear'>"
    assert typing.get_type_hints(rg.nn.Module)["training"] is bool
    assert "def relu(" in inspect.getsource(rg.nn.functional.relu)
