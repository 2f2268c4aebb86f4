"""What the losses accept and refuse, and their values at the edges."""

import math

import numpy as np
import pytest

import replaygrad as rg
from replaygrad import nn
from replaygrad.nn import functional as F

ELEMENTWISE = {
    "mse_loss": (),
    "l1_loss": (),
    "huber_loss": (),
    "smooth_l1_loss": (),
    "binary_cross_entropy": (),
    "binary_cross_entropy_with_logits": (),
    "kl_div": (),
    "poisson_nll_loss": (),
    "gaussian_nll_loss": (1.0,),
}
each_elementwise = pytest.mark.parametrize(("name", "extra"), ELEMENTWISE.items())


@each_elementwise
def test_different_shapes_are_refused(name, extra):
    with pytest.raises(ValueError, match=rf"{name}.*\(4, 1\).*\(4,\)"):
        getattr(F, name)(rg.ones(4, 1), rg.ones(4), *extra)


@each_elementwise
def test_mean_of_no_rows_is_refused(name, extra):
    with pytest.raises(ValueError, match="no rows"):
        getattr(F, name)(rg.ones(0, 2), rg.ones(0, 2), *extra)


@each_elementwise
def test_unknown_reduction_is_refused(name, extra):
    with pytest.raises(ValueError, match="average"):
        getattr(F, name)(rg.ones(2), rg.ones(2), *extra, reduction="average")


@each_elementwise
@pytest.mark.parametrize("target", [np.array([0.0, 1]), np.array([False, True]), [0, 1]], ids=str)
def test_target_takes_the_predictions_dtype(name, extra, target):
    loss, input = getattr(F, name), rg.tensor([0.25, 0.5])
    found = loss(input, target, *extra)
    assert found.dtype is rg.float32
    assert found.item() == loss(input, rg.tensor([0.0, 1.0]), *extra).item()


X, Y = np.full((2, 3), 0.5), [0, 1]
ERRORS = {
    "legacy": (lambda: F.mse_loss(X, X, "sum"), ValueError, "size_average"),
    "legacy-module": (lambda: nn.MSELoss("sum"), ValueError, "reduction="),
    "module-reduction": (lambda: nn.L1Loss(reduction="batchmean"), ValueError, "L1Loss"),
    "integers": (lambda: F.nll_loss([[1, 2]], [0]), TypeError, "floats"),
    "number": (lambda: F.nll_loss(1.0, 0), ValueError, "classes"),
    "label": (lambda: F.nll_loss(X, [0, 3]), IndexError, "3"),
    "label-negative": (lambda: F.cross_entropy(X, [0, -1], X[0]), IndexError, "-1"),
    "label-float": (lambda: F.nll_loss(X, [0.0, 1.0]), TypeError, "integers"),
    "label-column": (lambda: F.nll_loss(X, [[0], [1]]), ValueError, r"\(2, 1\)"),
    "no-labels": (lambda: F.nll_loss(X[:0], np.zeros(0, int)), ValueError, "no rows"),
    "no-batch": (lambda: F.kl_div(X[:0], X[:0], reduction="batchmean"), ValueError, "no rows"),
    "class-weights": (lambda: F.cross_entropy(X, Y, [1.0, 2.0]), ValueError, "3 classes"),
    "smoothing": (lambda: F.cross_entropy(X, Y, label_smoothing=1.5), ValueError, "1.5"),
    "ignored-soft": (lambda: F.cross_entropy(X, X, ignore_index=0), ValueError, "indices"),
    "logits": (lambda: F.binary_cross_entropy(X + 1, X), ValueError, "with_logits"),
    "nan": (lambda: F.binary_cross_entropy(X * np.nan, X), ValueError, "NaN"),
    "truth": (lambda: F.binary_cross_entropy(X, -X), ValueError, "target"),
    "wide-weight": (lambda: F.binary_cross_entropy(X[0], X[0], X), ValueError, r"\(2, 3\)"),
    "delta": (lambda: F.huber_loss(X, X, delta=0), ValueError, "delta"),
    "beta": (lambda: F.smooth_l1_loss(X, X, beta=-1), ValueError, "beta"),
    "variance": (lambda: F.gaussian_nll_loss(X, X, -X), ValueError, "negative"),
    "variance-shape": (lambda: F.gaussian_nll_loss(X, X, X.T), ValueError, r"\(3, 2\)"),
}


@pytest.mark.parametrize("name", ERRORS)
def test_bad_input_is_explained(name):
    call, kind, words = ERRORS[name]
    with pytest.raises(kind, match=words):
        call()


@pytest.mark.parametrize(
    ("loss_fn", "bad", "kind"),
    [
        (nn.NLLLoss(), [0, 3], IndexError),
        (nn.CrossEntropyLoss([1.0, 2, 3], label_smoothing=0.1), [-1, 0], IndexError),
        (lambda x, y: F.binary_cross_entropy(x[:, 0].sigmoid(), y), [0, 2], ValueError),
    ],
)
def test_bad_target_in_a_replay_changes_nothing(loss_fn, bad, kind):
    model = nn.Linear(3, 3)
    step = rg.TrainStep(model, loss_fn, rg.optim.SGD(model.parameters(), lr=0.1))
    step(X, np.array(Y))
    before = model.weight.tolist()
    with pytest.raises(kind):
        step(X, np.array(bad))
    assert model.weight.tolist() == before
    step(X, np.array(Y))
    assert model.weight.tolist() != before
    assert step.stats().traces == 1


def test_confident_logit_keeps_its_small_loss():
    found = F.binary_cross_entropy_with_logits([-30.0, 30.0], [0, 1], reduction="none")
    assert found.tolist() == pytest.approx([math.exp(-30)] * 2, rel=1e-6, abs=0)


def test_huge_error_does_not_overflow_huber():
    input = rg.tensor([1e30], requires_grad=True)
    loss = F.huber_loss(input, [0.0])
    loss.backward()
    assert (loss.item(), input.grad.item()) == pytest.approx((1e30, 1))


def test_outcome_that_both_rule_out_adds_no_divergence():
    logs = rg.tensor([0.0, -math.inf], requires_grad=True)
    loss = F.kl_div(logs, [1.0, 0.0], reduction="sum")
    loss.backward()
    assert (loss.item(), logs.grad.tolist()) == (0, [-1, 0])
