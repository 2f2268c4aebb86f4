"""The estimators keep scikit-learn's conventions, and add dropout and class weights."""

import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neural_network
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.estimator_checks import parametrize_with_checks

import replaygrad as rg
from replaygrad.sklearn import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(80, 5))
LABELS = np.where(X[:, 0] > 0.6, "rare", "usual")
SMALL = {"hidden_layer_sizes": (8,), "max_iter": 5, "random_state": 0}


@pytest.mark.filterwarnings("default")
@parametrize_with_checks([MLPClassifier(), MLPRegressor()])
def test_scikit_learns_checks_pass(estimator, check):
    check(estimator)


def test_a_pipeline_on_a_data_frame_is_searched_in_two_processes():
    frame, labels = pd.DataFrame(X, columns=list("abcde")), pd.Series(LABELS, dtype="category")
    searches = [
        GridSearchCV(
            make_pipeline(StandardScaler().set_output(transform="pandas"), kind(**SMALL)),
            {"mlpclassifier__learning_rate_init": [1e-3, 0.1]},
            cv=2,
            n_jobs=jobs,
            scoring="neg_log_loss",
        ).fit(frame, labels)
        for kind, jobs in [(MLPClassifier, 2), (neural_network.MLPClassifier, 1)]
    ]
    assert_allclose(*(search.cv_results_["mean_test_score"] for search in searches))
    best = searches[0].best_estimator_[-1]
    assert list(best.feature_names_in_) == list("abcde")
    with pytest.raises(ValueError, match="feature names"):
        best.predict(frame[list("edcba")])


def test_a_pickle_goes_on_training_as_the_original_does():
    model = MLPRegressor(dropout=0.3, **SMALL).partial_fit(X, X[:, 0])
    saved = pickle.dumps(model)
    assert b"replaygrad.sklearn._" not in saved
    copy = pickle.loads(saved)
    assert_array_equal(*(m.partial_fit(X, X[:, 0]).predict(X) for m in (model, copy)))


def test_dropout_follows_the_seed_and_leaves_the_global_generator_alone():
    before = rg.get_rng_state().tolist()
    first, second, plain = (MLPRegressor(dropout=p, **SMALL).fit(X, X[:, 0]) for p in (0.5, 0.5, 0))
    assert rg.get_rng_state().tolist() == before
    assert first.loss_curve_ == second.loss_curve_ != plain.loss_curve_
    (w1, w2), (b1, b2) = first.coefs_, first.intercepts_
    assert_allclose(first.predict(X), (np.maximum(X @ w1 + b1, 0) @ w2 + b2)[:, 0])


def test_dropout_has_the_expected_loss_and_new_masks_on_each_call():
    x, y, p = np.ones((20_000, 1)), np.zeros(20_000), 0.25
    model = MLPRegressor(activation="identity", dropout=p, alpha=0, shuffle=False, **SMALL)
    model.set_params(learning_rate_init=1e-300).partial_fit(x, y).partial_fit(x, y)
    terms = (model.coefs_[0][0] + model.intercepts_[0]) * model.coefs_[1][:, 0]
    expected = ((terms.sum() + model.intercepts_[1][0]) ** 2 + (terms**2).sum() * p / (1 - p)) / 2
    assert_allclose(model.loss_curve_, expected, rtol=0.04)
    assert model.loss_curve_[0] != model.loss_curve_[1]


@pytest.mark.parametrize(
    ("class_weight", "y"),
    [
        ("balanced", LABELS),
        ({"rare": 5}, LABELS),
        ("balanced", X[:, :2] > 0.5),
        ([{0: 1, 1: 4}, {0: 2, 1: 1}], X[:, :2] > 0.5),
    ],
)
def test_class_weights_are_sample_weights(class_weight, y):
    ours = MLPClassifier(class_weight=class_weight, **SMALL).fit(X, y)
    theirs = neural_network.MLPClassifier(**SMALL).fit(X, y, compute_sample_weight(class_weight, y))
    assert_allclose(ours.loss_curve_, theirs.loss_curve_)


def test_balancing_counts_a_weighted_sample_as_repeated():
    model, counts = MLPClassifier(class_weight="balanced", **SMALL), np.arange(80) % 3
    repeated = clone(model).fit(X.repeat(counts, 0), LABELS.repeat(counts))
    assert_allclose(model.fit(X, LABELS, counts).loss_curve_, repeated.loss_curve_)


def test_a_batch_with_no_weight_is_passed_over():
    model = MLPRegressor(batch_size=20, shuffle=False, **SMALL)
    rest = clone(model).fit(X[20:], X[20:, 0])
    assert_allclose(model.fit(X, X[:, 0], np.arange(80) >= 20).predict(X), rest.predict(X))


@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
def test_sparse_float32_features_stay_sparse_and_float32(solver):
    x = sparse.eye_array(400, 50_000, format="csr", dtype="f4")
    model = MLPClassifier((2,), solver=solver, max_iter=1)
    tracemalloc.start()
    try:
        probabilities = model.fit(x, np.arange(400) % 2).predict_proba(x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 200 * 50_000 * 4
    assert probabilities.dtype == model.coefs_[0].dtype == np.float32


def test_partial_fits_of_many_sizes_do_not_warn():
    model = MLPRegressor(**SMALL)
    for size in range(1, 25):
        model.partial_fit(X[:size], X[:size, 0])
    assert model.t_ == sum(range(25))


def test_fitting_needs_no_gradient_mode():
    with rg.no_grad():
        quiet = MLPRegressor(**SMALL).fit(X, X[:, 0])
    assert quiet.loss_curve_ == MLPRegressor(**SMALL).fit(X, X[:, 0]).loss_curve_


@pytest.mark.parametrize(
    ("settings", "method", "arguments", "message"),
    [
        ({"dropout": 1}, "fit", (X, LABELS), "dropout"),
        ({"dropout": 0.1, "solver": "lbfgs"}, "fit", (X, LABELS), "dropout"),
        ({"hidden_layer_sizes": (3, 0)}, "fit", (X, LABELS), "hidden_layer_sizes"),
        ({"hidden_layer_sizes": 3, "warm_start": True}, "fit", (X, LABELS), "widths"),
        ({"warm_start": True}, "fit", (X, X[:, 0] > 0), "classes"),
        ({"class_weight": {"absent": 2}}, "fit", (X, LABELS), "class_weight"),
        ({"class_weight": "balanced"}, "partial_fit", (X, LABELS), "pass a dict"),
        ({"early_stopping": True}, "partial_fit", (X, LABELS), "early_stopping"),
        ({"early_stopping": True}, "fit", (X[:9, :2], np.arange(9) % 3), "too small"),
        ({}, "partial_fit", (X, LABELS, None, ["a", "b"]), "classes"),
        ({}, "fit", (X[:, :2], LABELS, np.zeros(80)), "zero"),
        ({"learning_rate_init": 1e308, "batch_size": 9}, "fit", (X, LABELS), "non-finite"),
        ({"solver": "sgd", "batch_size": 9}, "partial_fit", (X * 1e300, LABELS), "non-finite"),
    ],
)
def test_a_refused_call_leaves_the_model_as_it_was(settings, method, arguments, message):
    model, twin = (MLPClassifier(**SMALL).partial_fit(X, LABELS, classes=LABELS) for _ in "ab")
    with pytest.raises(ValueError, match=message):
        getattr(model.set_params(**settings), method)(*arguments)
    model.set_params(**twin.get_params())
    assert_array_equal(*(m.partial_fit(X, LABELS).loss_curve_ for m in (model, twin)))
    assert_array_equal(model.predict_proba(X), twin.predict_proba(X))


def test_a_refused_first_fit_leaves_the_model_unfitted():
    model = MLPRegressor("poisson")
    with pytest.raises(ValueError, match="poisson"):
        model.fit(X, X[:, 0])
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_an_interrupt_keeps_the_training_so_far(monkeypatch):
    def interrupt(line):
        if line.startswith("Iteration 3,"):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="interrupted"):
        patch.setattr("builtins.print", interrupt)
        model = MLPRegressor(verbose=True, **SMALL).fit(X, X[:, 0])
    expected = MLPRegressor(**SMALL).set_params(max_iter=3).fit(X, X[:, 0])
    assert_array_equal(model.predict(X), expected.predict(X))


def test_without_scikit_learn_the_import_names_the_fix():
    code = "import sys; sys.modules['sklearn'] = None; import replaygrad.sklearn"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install -U scikit-learn" in run.stderr


def test_class_weights_go_by_labels_that_look_like_numbers():
    y = np.arange(len(X)) % 3
    by_text = MLPClassifier(class_weight={"0": 3}, **SMALL).fit(X, y.astype(str))
    assert by_text.loss_curve_ == MLPClassifier(class_weight={0: 3}, **SMALL).fit(X, y).loss_curve_
