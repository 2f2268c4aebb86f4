"""What `test_distributed.py` runs on every rank. The reference is a `TrainStep` on all the rows."""

import copy
import json
import sys
import traceback
import warnings
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from mpi4py import MPI

import replaygrad as rg
from replaygrad import nn, optim
from replaygrad.distributed import DataParallelStep
from replaygrad.nn import functional as F

COMM = MPI.COMM_WORLD
RANK, SIZE = COMM.rank, COMM.size
IS_LAST = RANK == SIZE - 1
ROWS = 8
# The rows of each rank: even, uneven, and empty at either end.
SPLITS = {2: [(4, 4), (2, 6), (8, 0), (0, 8)], 3: [(2, 1, 5), (2, 0, 6), (0, 0, 8)]}[SIZE]
WEIGHT = np.array([0.0, 0.5, 3.0])
rng = np.random.default_rng(0)
X, SEQUENCES = rng.normal(size=(ROWS, 5)), rng.normal(size=(ROWS, 5, 4))
PROBS = rng.dirichlet(np.ones(3), ROWS)
# The first two rows, which are a shard, have a class of no weight or are ignored.
LABELS = np.array([0, 0, 1, 2, 2, 0, 1, 2])
PADDED = np.array([-100, -100, 1, 2, -100, 0, 1, 2])
TOKENS = np.where(np.arange(4) < np.array([0, 0, 4, 1, 2, 3, 4, 1])[:, None], LABELS[:, None], -100)


def own(*arrays, split=SPLITS[1]):
    start = sum(split[:RANK])
    return [array[start : start + split[RANK]] for array in arrays]


def mlp(*middle):
    return nn.Sequential(nn.Linear(5, 6), *middle, nn.Tanh(), nn.Linear(6, 3)).double()


def adam(model):
    return optim.AdamW(model.parameters(), lr=0.05, eps=1e-2, weight_decay=0.1)


def make(model, loss=F.cross_entropy, optimizer=adam, **options):
    return DataParallelStep(model, loss, optimizer(model), **options)


def alone(step):
    model, optimizer = copy.deepcopy((step.model, step.optimizer))
    return rg.TrainStep(model, step.loss_fn, optimizer, clip_norm=step.clip_norm)


def bits(step):
    states = [step.model.state_dict(), *step.optimizer.state_dict()["state"].values()]
    grads = [p.grad for p in step.model.parameters() if p.grad is not None]
    return [t.numpy().tobytes() for t in [*grads, *(t for s in states for t in s.values())]]


def assert_same_on_all(value):
    assert all(other == value for other in COMM.allgather(value))


def assert_follows(step, reference, *batch, splits=SPLITS, tolerance=1e-11):
    close = partial(np.testing.assert_allclose, rtol=tolerance, atol=tolerance)
    for split in splits:
        loss = step(*own(*batch, split=split)).item()
        assert_same_on_all((loss, bits(step)))
        close(loss, reference(*batch).item())
        for ours, theirs in zip(step.model.parameters(), reference.model.parameters(), strict=True):
            close(ours.numpy(), theirs.numpy())
            assert (ours.grad is None) == (theirs.grad is None)
            if ours.grad is not None:
                close(ours.grad.numpy(), theirs.grad.numpy())


def assert_trains_as_one(model, loss, *batch, **options):
    step = make(model, loss, **options)
    assert_follows(step, alone(step), *batch)


def assert_refused(step, batch, kind, words):
    before = bits(step), rg.get_rng_state().tolist()
    with pytest.raises(kind, match=words):
        step(*batch)
    assert (bits(step), rg.get_rng_state().tolist()) == before


def masked_error(output, target):
    return ((output[:, 0] - target).square() * (target > 0)).sum() / (target > 0).sum()


class Moody(nn.Module):
    """Does what `mood` says in its forward pass."""

    def __init__(self):
        super().__init__()
        self.mood = None

    def forward(self, x):
        if self.mood == "raises":
            raise KeyError("no such feature")
        if self.mood == "raises its own":

            class LocalError(Exception):
                pass

            raise LocalError("out of sorts")
        return x * (x.sum().item() > 0) if self.mood == "reads" else x


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.always, self.sometimes, self.never = (nn.Linear(5, 3) for _ in range(3))

    def forward(self, x, gate):
        return self.always(x) if gate is None else self.always(x) + gate * self.sometimes(x)


def case_class_losses_equal_one_process():
    for loss, target in [
        (F.cross_entropy, LABELS),
        (F.cross_entropy, PADDED),
        (F.cross_entropy, PROBS),
        (partial(F.cross_entropy, ignore_index=0), LABELS),
        (partial(F.cross_entropy, weight=WEIGHT), PROBS),
        (partial(F.nll_loss, weight=WEIGHT), PADDED),
        (partial(F.cross_entropy, reduction="sum"), PADDED),
        (nn.CrossEntropyLoss(WEIGHT, label_smoothing=0.2), LABELS),
        (nn.NLLLoss(ignore_index=2), LABELS),
    ]:
        assert_trains_as_one(mlp(), loss, X, target)


def case_sequence_targets_equal_one_process():
    assert_trains_as_one(nn.Conv1d(5, 3, 3, padding=1).double(), F.cross_entropy, SEQUENCES, TOKENS)


def case_elementwise_losses_equal_one_process():
    for loss in [
        F.mse_loss,
        partial(F.l1_loss, weight=WEIGHT),
        partial(F.huber_loss, weight=WEIGHT),
        partial(F.kl_div, reduction="batchmean"),
        nn.KLDivLoss(reduction="batchmean"),
        nn.BCEWithLogitsLoss(WEIGHT),
        nn.SmoothL1Loss(reduction="sum"),
        nn.PoissonNLLLoss(),
        partial(nn.GaussianNLLLoss(), var=2.0),
    ]:
        assert_trains_as_one(mlp(), loss, X, PROBS)


def case_own_losses_equal_one_process():
    for loss, denominator, target in [
        (lambda out, y: (out - y).abs().mean(), "rows", PROBS),
        (lambda out, y: (out - y).abs().mean(), None, PROBS),
        (lambda out, y: 2 * F.cross_entropy(out, y) + 1, "rows", LABELS),
        (lambda out, y: (out - y).square().sum(1).mean(), None, PROBS),
        (lambda out, y: (F.cross_entropy(out, y), F.mse_loss(out, out))[0], None, PADDED),
        (lambda out, y: F.cross_entropy(input=out * 2, target=y), None, PADDED),
        (lambda out, y: nn.NLLLoss(WEIGHT)(out.log_softmax(1), y), None, LABELS),
        (lambda out, y: (out - y).abs().sum(), "none", PROBS),
        (masked_error, lambda out, y: (y > 0).sum(), LABELS),
    ]:
        assert_trains_as_one(mlp(), loss, X, target, denominator=denominator)


def case_an_unknown_denominator_is_refused():
    for loss, target in [
        (masked_error, LABELS),
        (lambda out, y: (out - y).abs().sum(), PROBS),
        (lambda out, y: 2 * F.cross_entropy(out, y), PADDED),
        (lambda out, y: F.cross_entropy(out, y).mean(), PADDED),
        (lambda out, y: F.cross_entropy(out, y).mul_(2), PADDED),
        (lambda out, y: (out - y).sum(0).mean(), PROBS),
    ]:
        step = make(mlp(), loss)
        before = bits(step)
        with pytest.raises(ValueError, match="pass denominator="):
            step(*own(X, target))
        assert bits(step) == before
    with pytest.raises(ValueError, match="'rows', 'none' or a function"):
        make(mlp(), masked_error, denominator="mean")
    with pytest.raises(ValueError, match="leave out denominator"):
        make(mlp(), denominator="rows")


# Shards of as many rows as the output has columns, of one row, and of neither.
SQUARE = {2: [(3, 3), (1, 1), (1, 3), (2, 4)], 3: [(3, 3, 3), (1, 1, 1), (1, 3, 2)]}[SIZE]
ROWS_9, PROBS_9 = np.vstack([X, X[:1] + 1]), np.vstack([PROBS, PROBS[:1]])


class Transposed(nn.Linear):
    def forward(self, x):
        return super().forward(x).T


class BuiltForOneSize(nn.Linear):
    def forward(self, x):
        return super().forward(x.view(self.rows, 5))


def case_sizes_that_equal_the_rows_are_not_taken_for_them():
    for model, loss in [
        (mlp, lambda out, y: (out - y).square().sum(0).mean()),
        (mlp, lambda out, y: (out - y).T.square().sum(1).mean()),
        (mlp, lambda out, y: (out - y).reshape(3, -1).square().sum(1).mean()),
        (mlp, lambda out, y: (out.T @ y).mean()),
        (mlp, lambda out, y: (out - y).square().sum() / 3),
        (mlp, lambda out, y: (out - y).square().amax(0).mean()),
        (mlp, lambda out, y: (out - y)[:1].mean()),
        (mlp, lambda out, y: (out - y).flatten().topk(3).values.mean()),
        (mlp, lambda out, y: F.mse_loss(out.sum(0), y.sum(0))),
        (mlp, lambda out, y: F.mse_loss(out.mean(0), y.mean(0), reduction="sum")),
        (mlp, lambda out, y: F.cross_entropy(out.T, y.T)),
        (mlp, lambda out, y: F.kl_div(out.T, y.T, reduction="batchmean")),
        (mlp, lambda out, y: nn.KLDivLoss(reduction="batchmean")(out.T, y.T)),
        (lambda: Transposed(5, 3), lambda out, y: out.square().sum(1).mean()),
    ]:
        for split in SQUARE:
            batch = own(ROWS_9, PROBS_9, split=split)
            assert_refused(make(model(), loss), batch, ValueError, "pass denominator=")


def case_rows_are_found_on_any_axis_of_the_terms():
    for model, loss in [
        (mlp, lambda out, y: (out - y).T.square().mean()),
        (mlp, lambda out, y: (out - y).T.square().sum(0).mean()),
        (mlp, lambda out, y: (out - y).reshape(-1).square().mean()),
        (mlp, lambda out, y: (out[:, :1].squeeze() - y[:, 0].squeeze()).square().mean()),
        (mlp, lambda out, y: out.square().sum(1).mean()),
        (mlp, lambda out, y: F.mse_loss(out.T, y.T)),
        (mlp, lambda out, y: F.l1_loss(out.sum(1), y[:, 0])),
        (mlp, lambda out, y: F.cross_entropy(out, y, reduction="none").mean()),
        (mlp, lambda out, y: F.kl_div(out, y, reduction="batchmean")),
        (lambda: Transposed(5, 3).double(), lambda out, y: (out - y.T).square().sum(0).mean()),
    ]:
        for split in SQUARE:
            step, batch = make(model(), loss), (ROWS_9[: sum(split)], PROBS_9[: sum(split)])
            assert_follows(step, alone(step), *batch, splits=[split])


class TimeMajor(nn.GRU):
    def forward(self, x):
        return super().forward(x)[0]


def case_rows_are_followed_through_a_model_that_has_them_on_axis_1():
    step = make(TimeMajor(5, 1).double(), lambda out, y: (out[..., 0] - y.T).square().mean())
    reference, x, y = alone(step), SEQUENCES.transpose(2, 0, 1), TOKENS / 100
    start = 2 * RANK
    rows = slice(start, ROWS if IS_LAST else start + 2)
    assert step(x[:, rows], y[rows]).item() == pytest.approx(reference(x, y).item(), rel=1e-12)


def case_a_python_loop_over_the_rows_has_its_loss_inferred():
    def loss(output, target):
        pairs = zip(output, target, strict=True)
        return rg.stack([(row - wanted).square().sum() for row, wanted in pairs]).mean()

    assert_trains_as_one(mlp(), loss, X, PROBS)


def case_a_model_that_is_built_for_one_size_has_its_loss_inferred():
    step = make(BuiltForOneSize(5, 3).double(), lambda out, y: (out - y).square().sum(1).mean())
    reference = alone(step)
    step.model.rows, reference.model.rows = SPLITS[0][RANK], ROWS
    assert_follows(step, reference, X, PROBS, splits=SPLITS[:1])


def case_ranks_may_pad_their_sequences_to_other_lengths():
    model = nn.Conv1d(5, 1, 1).double()
    step = make(model, lambda out, y: (out[:, 0] * y).square().sum(1).mean())
    reference, mask = alone(step), (TOKENS >= 0) * (np.arange(ROWS)[:, None] > 1) * 1.0
    mask[:2, 0] = 1
    x, y = own(SEQUENCES, mask)
    length = 1 if RANK == 0 else 4
    loss = step(x[..., :length], y[:, :length]).item()
    assert loss == pytest.approx(reference(SEQUENCES, mask).item(), rel=1e-12)


def case_a_loss_on_pairs_of_rows_is_weighed_by_rows():
    def loss(out, y):
        return (out @ out.T).square().mean()

    step = make(mlp(), loss)
    x, y = own(X, LABELS)
    expected = COMM.allreduce(loss(step.model(x), y).item() * len(x)) / ROWS
    assert step(x, y).item() == pytest.approx(expected, rel=1e-12)


def case_lists_of_rows_are_batches():
    step = make(mlp(), lambda out, y: (out - y).square().mean())
    reference = alone(step)
    for split in SPLITS:
        loss = step(*map(list, own(X, PROBS, split=split))).item()
        assert loss == pytest.approx(reference(X, PROBS).item(), rel=1e-12)


def case_float32_with_clipping_and_a_schedule_equals_one_process():
    def sgd(model):
        return optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

    step = make(mlp().float(), optimizer=sgd, clip_norm=0.1)
    reference = alone(step)
    for rate in 0.1, 0.2, 0.3:
        for each in step, reference:
            each.optimizer.param_groups[0]["lr"] = rate
        assert_follows(step, reference, X, LABELS, splits=SPLITS[:1], tolerance=1e-5)
    assert [half.traces for half in step.stats()] == [1, 1]


def case_a_parameter_without_a_gradient_is_left_alone():
    step = make(Branches().double())
    reference = alone(step)
    gate = (np.arange(ROWS) < SPLITS[1][0])[:, None] * 1.0
    x, y, own_gate = own(X, LABELS, gate)
    for is_used in False, True, False:
        step(x, own_gate if is_used and RANK == 0 else None, y)
        reference(X, gate if is_used else None, LABELS)
        assert step.model.never.weight.grad is None
        assert_same_on_all(bits(step))
        for name, value in step.model.state_dict().items():
            assert np.allclose(value, reference.model.state_dict()[name], rtol=0, atol=1e-12)


def case_changes_on_every_rank_are_followed():
    step = make(mlp(), nn.CrossEntropyLoss())
    reference = alone(step)
    for change in [
        lambda each: None,
        lambda each: each.model[0].weight.requires_grad_(False),
        lambda each: each.model[0].weight.requires_grad_(True),
        lambda each: each.model[2].weight.data.clamp_(-0.1, 0.1),
        lambda each: setattr(each.loss_fn, "ignore_index", 0),
        lambda each: setattr(each.loss_fn, "reduction", "sum"),
    ]:
        change(step)
        change(reference)
        assert_follows(step, reference, X, LABELS, splits=SPLITS[1:3])


def case_new_layers_groups_and_dtypes_are_followed():
    model = mlp().float()
    step = DataParallelStep(rg.compile(model), F.cross_entropy, adam(model[2]))
    step(*own(X, LABELS))
    model.double().append(nn.Linear(3, 3).double())
    model.append(nn.Linear(3, 3).double())
    model[4].weight = model[3].weight
    for layer in model[0], model[3]:
        step.optimizer.add_param_group({"params": layer.parameters()})
    step.optimizer.add_param_group({"params": [model[4].bias]})
    assert_refused(step, own(X, LABELS), ValueError, "3.weight with the checksum")
    step.broadcast()
    assert_follows(step, alone(step), X, LABELS)


def case_rank_zero_gives_weights_buffers_and_optimizer_state():
    model = mlp(nn.BatchNorm1d(6))
    first = rg.TrainStep(model, F.cross_entropy, adam(model))
    if RANK == 0:
        first(X, LABELS)
        first.optimizer.zero_grad()
        first.optimizer.param_groups[0]["lr"] = 0.01
    expected = COMM.bcast(bits(first))
    step = DataParallelStep(model, F.cross_entropy, first.optimizer)
    assert bits(step) == expected
    assert step.optimizer.param_groups[0]["lr"] == 0.01


def case_ranks_that_are_built_differently_all_raise():
    for build, kind, words in [
        (lambda: make(nn.Linear(5, 3 + IS_LAST)), ValueError, r"weight of shape \(4, 5\)"),
        (lambda: make(mlp().float() if IS_LAST else mlp()), ValueError, "float32"),
        (lambda: make(mlp(nn.ReLU() if IS_LAST else nn.GELU())), ValueError, "ReLU"),
        (lambda: make(mlp(), F.mse_loss if IS_LAST else F.l1_loss), ValueError, "mse_loss"),
        (lambda: make(mlp(), clip_norm=1 + IS_LAST), ValueError, "clip_norm=2"),
        (lambda: make(mlp(), None if IS_LAST else F.mse_loss), TypeError, "a loss function"),
    ]:
        with pytest.raises(kind, match=words):
            build()


def case_a_change_on_one_rank_raises_on_all():
    step, batch = make(mlp()), own(X, LABELS)
    for change, words in [
        (lambda: step.model[0].bias.data.add_(1), "0.bias with the checksum"),
        (lambda: step.model.load_state_dict(mlp().state_dict()), "0.weight with the checksum"),
        (lambda: step.optimizer.param_groups[0].update(lr=0.5), "lr=0.5"),
    ]:
        step(*batch)
        if IS_LAST:
            change()
        for _ in range(2):
            assert_refused(step, batch, ValueError, words)
        step.broadcast()
    step(*batch)
    step.model[0].bias.requires_grad_(not IS_LAST)
    assert_refused(step, batch, ValueError, "requires a gradient")
    step.model[0].bias.requires_grad_(True)
    assert_follows(step, alone(step), X, LABELS)


def case_an_error_on_one_rank_raises_on_all_and_changes_nothing():
    moody = Moody()
    step = make(mlp(nn.BatchNorm1d(6), nn.Dropout(), moody))
    x, y = own(X, LABELS)
    for bad, mood, kind, words in [
        ((x, y + 7), None, IndexError, "out of range"),
        ((x[:, :4], y), None, ValueError, "4"),
        ((x, y[:0]), None, ValueError, "shape"),
        ((x,), None, TypeError, "inputs and then the target"),
        ((x * np.nan, y), None, FloatingPointError, "the loss"),
        ((x, y), "raises", KeyError, "no such feature"),
        ((x, y), "raises its own", RuntimeError, "LocalError: out of sorts"),
        ((x, y), "reads", rg.TraceError, "item"),
    ]:
        moody.mood = mood if IS_LAST else None
        assert_refused(step, bad if IS_LAST else (x, y), kind, words)
        moody.mood = None
        assert np.isfinite(step(x, y).item())
        assert_same_on_all(bits(step))
    assert_refused(step, (x[:0], y[:0]), ValueError, "no rank has rows")
    assert_refused(step, (x, y * 0 - 100), FloatingPointError, "the loss")


def case_a_step_that_would_part_the_ranks_is_refused():
    step = make(mlp(), nn.CrossEntropyLoss(reduction="sum" if IS_LAST else "mean"))
    assert_refused(step, own(X, LABELS), ValueError, "one reduction")

    class Clamped(nn.Linear):
        def forward(self, x):
            self.bias.data.clamp_(max=x.mean())
            return super().forward(x)

    assert_refused(make(Clamped(5, 3)), own(X, LABELS), ValueError, "writes into bias")


def case_an_error_in_one_optimizer_raises_on_all():
    class Fussy(optim.SGD):
        refuses = False

        def step(self):
            if self.refuses:
                raise OSError("not today")
            super().step()

    step = make(mlp(), optimizer=lambda model: Fussy(model.parameters(), lr=0.1))
    for _ in range(2):
        step.optimizer.refuses = IS_LAST
        assert_refused(step, own(X, LABELS), OSError, "not today")
        step.optimizer.refuses = False
        step(*own(X, LABELS))


def case_a_nan_on_one_rank_is_skipped_on_all():
    step = make(mlp(), on_nonfinite="skip")
    reference, (x, y) = alone(step), own(X, LABELS)
    assert np.isnan(step(x * np.nan if IS_LAST else x, y).item())
    assert step.skipped == 1
    assert_follows(step, reference, X, LABELS)


def case_running_statistics_are_averaged_by_rows():
    model = nn.Sequential(nn.BatchNorm1d(5, momentum=1.0), nn.Linear(5, 3)).double()
    step = make(model)
    for count, split in enumerate(SPLITS[1:], 1):
        step(*own(X * count, LABELS, split=split))
        assert_same_on_all(bits(step))
        assert np.allclose(model[0].running_mean, count * X.mean(0), rtol=0, atol=1e-12)
        assert model[0].num_batches_tracked.item() == count
    before = model[0].running_mean.tolist()
    model.eval()
    step(*own(X, LABELS))
    assert model[0].running_mean.tolist() == before


def case_a_communicator_of_one_rank_trains_alone():
    step = make(mlp(), comm=MPI.COMM_SELF)
    reference = alone(step)
    for _ in range(2):
        loss = step(X.tolist(), LABELS.tolist()).item()
        assert loss == pytest.approx(reference(X, LABELS).item(), rel=1e-12)


class Autocasting(nn.Linear):
    def __init__(self, rounds):
        super().__init__(5, 3)
        self.rounds = rounds

    def forward(self, x):
        with rg.autocast("cpu", enabled=self.rounds):
            return super().forward(x)


class Multiplying(optim.SGD):
    """Has a matrix product in its update, as Shampoo and Muon do."""

    @rg.autocast("cpu")
    def step(self):
        weight = self.param_groups[0]["params"][0]
        weight.grad = weight.grad @ weight.grad.T @ weight.grad
        super().step()


def case_ranks_that_round_alike_stay_equal():
    x, y = np.tile(X, (32, 40)), np.tile(LABELS, 32)
    step = make(nn.Sequential(nn.Linear(200, 200), nn.Tanh(), nn.Linear(200, 3)))
    reference = alone(step)
    with rg.autocast("cpu"):
        for split in SPLITS:
            loss = step(*own(x, y, split=[32 * rows for rows in split])).item()
            assert_same_on_all((loss, bits(step)))
            assert loss == pytest.approx(reference(x, y).item(), rel=0.05)
    step = make(Autocasting(True))
    assert_follows(step, alone(step), X, LABELS, tolerance=1e-2)


def case_ranks_with_different_precisions_are_refused():
    step, batch = make(Autocasting(False)), own(X, LABELS)
    for others in "highest", "medium":
        rg.set_float32_matmul_precision(others)
        step(*batch)
        rg.set_float32_matmul_precision("high" if IS_LAST else others)
        for split in SPLITS[0], SPLITS[-1]:
            words = f"'{others}', where .* 'high'; call set_float32_matmul_precision alike"
            assert_refused(step, own(X, LABELS, split=split), ValueError, words)
    rg.set_float32_matmul_precision("highest")
    step.model.rounds = IS_LAST
    assert_refused(step, batch, ValueError, "use autocast alike in the model")
    step.model.rounds = True
    step(*batch)
    with rg.autocast("cpu", enabled=IS_LAST):
        assert_refused(step, batch, ValueError, "inside an autocast")
        # Nothing rounds in float64, whatever is set.
        assert_trains_as_one(mlp(), F.cross_entropy, X, LABELS)


def case_units_are_not_looked_for_while_nothing_may_round():
    with mock.patch.object(rg._core, "matrix_unit", side_effect=AssertionError):
        step = make(mlp().float())
        assert_follows(step, alone(step), X, LABELS, tolerance=1e-4)


def case_a_unit_that_fails_on_one_rank_raises_on_all():
    failure = rg.DeviceError("a wrong product") if IS_LAST else None
    with mock.patch.object(rg._core, "matrix_unit", side_effect=failure, return_value="amx"):
        assert_refused(make(Autocasting(True)), own(X, LABELS), rg.DeviceError, "a wrong product")


def unlike_units_are_refused_only_if_a_step_may_round():
    words = "unit amx, where .* no matrix unit; .*REPLAYGRAD_MATRIX_UNIT"
    step = make(mlp().float())
    reference = alone(step)
    for name in "high", "medium":
        assert_follows(step, reference, X, LABELS, tolerance=1e-4)
        rg.set_float32_matmul_precision(name)
        assert_refused(step, own(X, LABELS), ValueError, words)
        rg.set_float32_matmul_precision("highest")
    for step in (
        make(Autocasting(True)),
        make(Autocasting(False), optimizer=lambda model: Multiplying(model.parameters(), lr=0.1)),
    ):
        for split in SPLITS:
            assert_refused(step, own(X, LABELS, split=split), ValueError, words)


def case_misuse_is_explained():
    step = make(mlp())
    with pytest.raises(TypeError, match="fit takes a TrainStep"):
        rg.fit(step, (X, LABELS), epochs=1, batch_size=4)
    with pytest.raises(rg.TraceError, match="call it outside"):
        rg.compile(lambda x, y: step(x, y))(X, LABELS)
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.deepcopy(step)
    with pytest.raises(TypeError, match="mpi4py communicator"):
        make(mlp(), comm=MPI.COMM_NULL)
    if all(COMM.allgather(rg.gpu.is_available())):
        with pytest.raises(rg.DeviceError, match="trains on the CPU"):
            make(nn.Linear(5, 3).to("gpu" if IS_LAST else "cpu"))


def main(report, *names):
    """Notes each case that passes. A failure ends all ranks, as the others may be waiting."""
    warnings.simplefilter("error")
    passed = []
    try:
        for name in names:
            rg.manual_seed(RANK)
            (globals().get(f"case_{name}") or globals()[name])()
            COMM.Barrier()
            passed.append(name)
            if RANK == 0:
                Path(report, "passed.json").write_text(json.dumps(passed))
    except BaseException:
        Path(report, f"rank{RANK}.txt").write_text(traceback.format_exc())
        COMM.Abort(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
