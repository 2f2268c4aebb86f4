"""With the same seed, the estimators follow scikit-learn's own to rounding."""

import inspect

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neural_network
from sklearn.exceptions import ConvergenceWarning

import replaygrad.sklearn

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(90, 6)) * (RANDOM.random((90, 6)) < 0.7)
WEIGHTS = RANDOM.random(90) * 3
TARGETS = {
    "binary": ("MLPClassifier", X[:, 0] > 0, {}),
    "strings": ("MLPClassifier", np.array(["c", "a", "b"])[X[:, :3].argmax(1)], {}),
    "multilabel": ("MLPClassifier", (X[:, :3] > 0).astype(int), {}),
    "number": ("MLPRegressor", X[:, 0] * X[:, 1] + X[:, 2], {}),
    "numbers": ("MLPRegressor", np.sin(X[:, :2]), {}),
    "counts": ("MLPRegressor", RANDOM.poisson(np.exp(X[:, 0])), {"loss": "poisson"}),
}
SETTINGS = [
    {"activation": "tanh", "hidden_layer_sizes": (7, 5), "shuffle": False},
    {"activation": "logistic", "hidden_layer_sizes": 4, "batch_size": "auto"},
    {"activation": "identity", "alpha": 0, "batch_size": 1, "max_iter": 2},
    {"hidden_layer_sizes": ()},
    {"beta_1": 0.5, "beta_2": 0.9, "epsilon": 0.01},
    {"beta_1": 0, "beta_2": 0},
    {"tol": 0.05, "n_iter_no_change": 2, "max_iter": 99},
    {"solver": "sgd", "nesterovs_momentum": False, "momentum": 0.5},
    {"solver": "sgd", "learning_rate": "invscaling", "power_t": 0.3},
    {
        "solver": "sgd",
        "learning_rate": "adaptive",
        "tol": 0.02,
        "n_iter_no_change": 1,
        "max_iter": 99,
    },
    {"solver": "lbfgs", "max_fun": 4},
    {"solver": "lbfgs", "tol": 0.1},
]


def pair(target, **settings):
    name, y, own = TARGETS[target]
    usual = {"hidden_layer_sizes": (8,), "alpha": 0.3, "batch_size": 32, "max_iter": 8}
    settings = {**usual, "learning_rate_init": 0.02, "random_state": 1, **own, **settings}
    return [getattr(m, name)(**settings) for m in (replaygrad.sklearn, neural_network)], y


def assert_alike(found, expected, **tolerances):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert_allclose(found, expected, **tolerances)


def assert_same(ours, theirs, tolerance=1e-8):
    names = {name for name in vars(theirs) if name.endswith("_")}
    assert {name for name in vars(ours) if name.endswith("_")} == names
    for name in names:
        got, expected = getattr(ours, name), getattr(theirs, name)
        if name in ("coefs_", "intercepts_"):
            for own, other in zip(got, expected, strict=True):
                assert_alike(own, other, atol=tolerance, rtol=0)
        elif np.asarray(expected).dtype.kind == "f":
            assert_allclose(got, expected, atol=tolerance, rtol=0, err_msg=name)
        else:
            assert_array_equal(got, expected, err_msg=name)
    if hasattr(theirs, "predict_proba"):
        assert_array_equal(ours.predict(X), theirs.predict(X), strict=True)
        assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=tolerance)
    else:
        assert_alike(ours.predict(X), theirs.predict(X), atol=tolerance)


@pytest.mark.parametrize("name", ["MLPClassifier", "MLPRegressor"])
def test_parameters_have_scikit_learns_order_kinds_and_defaults(name):
    ours, theirs = (
        [
            (p.name, p.kind, p.default)
            for p in inspect.signature(getattr(m, name)).parameters.values()
        ]
        for m in (replaygrad.sklearn, neural_network)
    )
    assert [entry for entry in ours if entry[0] not in ("dropout", "class_weight")] == theirs


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
@pytest.mark.parametrize(
    ("form", "weights"),
    [(np.asarray, None), (np.asfortranarray, WEIGHTS), (sparse.csc_array, WEIGHTS)],
)
def test_each_solver_learns_each_target_as_scikit_learn_does(target, solver, form, weights):
    models, y = pair(target, solver=solver)
    assert_same(*(model.fit(form(X), y, weights) for model in models))


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_each_setting_means_what_it_does_in_scikit_learn(settings):
    models, y = pair("strings", **settings)
    assert_same(*(model.fit(X, y) for model in models))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("form", "weights"), [(sparse.csr_matrix, None), (np.asarray, WEIGHTS)])
def test_early_stopping_splits_scores_and_restores_alike(target, form, weights):
    if target == "strings" and sklearn.__version__.startswith("1.7."):
        pytest.skip("scikit-learn 1.7 cannot stop early on string labels")
    models, y = pair(target, early_stopping=True, validation_fraction=0.3, tol=0.02)
    for model in models:
        model.set_params(max_iter=99, n_iter_no_change=2).fit(form(X), y, weights)
    assert models[0].n_iter_ < 99
    assert_same(*models)


@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
@pytest.mark.parametrize("early_stopping", [False, True])
def test_a_warm_start_goes_on_alike(solver, early_stopping):
    models, y = pair("number", solver=solver, warm_start=True, early_stopping=early_stopping)
    assert_same(*(model.fit(X, y).set_params(alpha=1).fit(X[::2], y[::2]) for model in models))


@pytest.mark.parametrize("target", ["strings", "multilabel", "numbers"])
@pytest.mark.parametrize("solver", ["adam", "sgd"])
def test_partial_fits_go_on_alike(target, solver):
    models, y = pair(target, solver=solver, learning_rate="invscaling", batch_size="auto")
    classes = {"strings": {"classes": ["a", "b", "c"]}, "multilabel": {"classes": [0, 1, 2]}}
    for model in models:
        for rows in slice(0, 2), slice(2, 50), slice(50, 90), slice(2, 50):
            model.partial_fit(X[rows], y[rows], **classes.get(target, {}))
            model.coefs_[0][0] = 0
    assert_same(*models)


def test_partial_fit_goes_on_from_fit():
    models, y = pair("binary")
    assert_same(*(model.fit(X, y).partial_fit(X, y) for model in models))


@pytest.mark.parametrize("target", ["strings", "number"])
def test_float32_stays_float32(target):
    models, y = pair(target)
    assert_same(*(model.fit(X.astype("f4"), y) for model in models), tolerance=1e-4)


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_running_out_of_iterations_warns(solver):
    (model, _), y = pair("number", solver=solver)
    with pytest.warns(ConvergenceWarning, match="max_iter") as caught:
        model.fit(X, y)
    assert caught[0].filename == __file__
