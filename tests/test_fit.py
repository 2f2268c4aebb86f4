"""`fit` against the loop written out."""

import contextlib
import math
import os
import signal
import sys

import numpy as np
import pytest

import replaygrad as rg
from replaygrad import nn, optim
from replaygrad.nn import functional as F
from replaygrad.optim import lr_scheduler
from replaygrad.utils.data import DataLoader, TensorDataset

X = np.random.default_rng(0).standard_normal((22, 3))
Y = (X[:, 0] > X[:, 1]).astype(np.int64)


def make_step(*layers, lr=0.05, seed=0, **options):
    rg.manual_seed(seed)
    model = nn.Sequential(nn.Linear(3, 6), *layers, nn.Tanh(), nn.Linear(6, 2)).double()
    return rg.TrainStep(model, F.cross_entropy, optim.Adam(model.parameters(), lr), **options)


def weights(step):
    return {name: tensor.tolist() for name, tensor in step.model.state_dict().items()}


def accuracy(output, target):
    return (output.argmax(1) == target).double().mean()


def scripted(*values):
    """Options that watch a metric which takes these values in turn."""
    rest = iter(values)
    metrics = {"score": lambda *_: next(rest)}
    return {"validation": [(X[:1], Y[:1])], "metrics": metrics, "monitor": "val_score"}


@pytest.mark.parametrize("interval", ["epoch", "step"])
def test_fit_equals_the_loop_written_out(interval):
    step = make_step(nn.Dropout())
    scheduler, losses, rates = lr_scheduler.ExponentialLR(step.optimizer, 0.9), [], []
    for _ in range(3):
        total = 0
        rates.append(step.optimizer.param_groups[0]["lr"])
        for x, y in rg.batches(X, Y, batch_size=8, shuffle=True):
            total += step(x, y).item() * len(y)
            if interval == "step":
                scheduler.step()
        if interval == "epoch":
            scheduler.step()
        losses.append(total / len(Y))

    twin = make_step(nn.Dropout())
    scheduler = lr_scheduler.ExponentialLR(twin.optimizer, 0.9)
    history = rg.fit(
        twin, (X, Y), epochs=3, batch_size=8, scheduler=scheduler, scheduler_interval=interval
    )
    assert (history, weights(twin)) == ({"loss": losses, "lr": rates}, weights(step))
    assert (twin.stats().traces, twin.stats().replays) == (2, 9)


@pytest.mark.parametrize(
    ("make", "size"),
    [
        (lambda: (X, Y), 8),
        (lambda: [X.astype(">f8"), Y.astype(np.uint8)], 8),
        (lambda: (rg.tensor(X), Y.tolist()), 8),
        (lambda: TensorDataset(X, Y), 8),
        (lambda: DataLoader(TensorDataset(X, Y), 8, shuffle=True), None),
        (lambda: [(X[:20], Y[:20].tolist()), (X[20:], Y[20:].tolist())], None),
    ],
)
def test_figures_are_means_over_all_rows_for_any_kind_of_data(make, size):
    step = make_step(lr=0.0)
    options = {"batch_size": size, "metrics": {"accuracy": accuracy}, "epochs": 1}
    loss, hits = F.cross_entropy(step.model(X), Y).item(), accuracy(step.model(X), Y).item()
    histories = [rg.fit(step, make(), validation=given, **options) for given in (make(), None)]
    assert [{name: values[0] for name, values in h.items()} for h in histories] == [
        pytest.approx({"loss": loss, "val_loss": loss, "val_accuracy": hits, "lr": 0}),
        pytest.approx({"loss": loss, "accuracy": hits, "lr": 0}),
    ]


def test_validation_is_in_eval_mode_and_modes_are_kept():
    step = make_step(nn.BatchNorm1d(6), nn.BatchNorm1d(6), nn.Dropout())
    model, options = step.model, {"epochs": 2, "batch_size": 11, "validation": (X, Y)}
    model[1].eval()
    history = rg.fit(step, (X, Y), **options)
    assert [module.training for module in model.modules()] == [True, True, False] + [True] * 4
    assert [model[place].num_batches_tracked.item() for place in (1, 2)] == [0, 4]
    assert history["val_loss"][-1] == pytest.approx(F.cross_entropy(model.eval()(X), Y).item())
    rg.fit(step, (X, Y), **options)
    assert not any(module.training for module in model.modules())
    assert [model[place].num_batches_tracked.item() for place in (1, 2)] == [4, 8]


@pytest.mark.parametrize(
    ("values", "mode", "epochs", "best", "is_early"),
    [
        ((3, 2, 1.95, 5, 0), "min", 4, 1, True),
        ((1, math.nan, 3, 2, 3, 9), "max", 5, 2, True),
        ((3, 4, 2, 1, 5), "min", 5, 3, False),
    ],
)
def test_early_stopping_ends_with_the_best_weights(values, mode, epochs, best, is_early):
    step, options = make_step(), {"mode": mode, "patience": 2, "min_delta": 0.1}
    history = rg.fit(step, (X, Y), epochs=len(values), batch_size=8, **options, **scripted(*values))
    assert (history.epochs, history.best_epoch, history.stopped_early) == (epochs, best, is_early)
    twin = make_step()
    rg.fit(twin, (X, Y), epochs=best + 1, batch_size=8)
    assert weights(step) == weights(twin)


def test_a_plateau_scheduler_gets_the_validation_loss():
    step = make_step()
    scheduler = lr_scheduler.ReduceLROnPlateau(step.optimizer, factor=0.5, patience=0)
    history = rg.fit(step, [(X, Y)], epochs=4, validation=(X, 1 - Y), scheduler=scheduler)
    assert history["loss"] == sorted(history["loss"], reverse=True)
    assert history["lr"] == [0.05, 0.05, 0.025, 0.0125]


def seeded_loader():
    return DataLoader(TensorDataset(X, Y), 8, True, generator=rg.Generator().manual_seed(5))


@pytest.mark.parametrize(
    "make",
    [
        lambda: TensorDataset(X, Y),
        lambda: (X, Y),
        seeded_loader,
        lambda: rg.batches(X, Y, batch_size=8, shuffle=True, seed=5),
    ],
)
@pytest.mark.parametrize("patience", [None, 3])
def test_a_resumed_run_has_the_same_bits(make, patience, tmp_path):
    def run(epochs, name, seed):
        step = make_step(nn.BatchNorm1d(6), nn.Dropout(), seed=seed)
        scheduler = lr_scheduler.OneCycleLR(step.optimizer, 0.1, total_steps=18)
        history = rg.fit(
            step,
            make(),
            epochs=epochs,
            batch_size=8,
            validation=(X, 1 - Y),
            scheduler=scheduler,
            scheduler_interval="step",
            patience=patience,
            checkpoint=tmp_path / name,
            resume=True,
        )
        return history, vars(history), weights(step), (tmp_path / name).read_bytes()

    whole = run(6, "whole", 0)
    run(2, "parts", 0)
    assert run(6, "parts", 1) == run(6, "parts", 2) == whole
    assert whole[0].stopped_early == (patience is not None)


class LearnedLoss(nn.Module):
    """A loss with parameters and statistics, and a weight that no module holds."""

    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(2)
        self.scale = rg.ones((), requires_grad=True)

    def forward(self, output, target):
        return F.cross_entropy(self.norm(output) * self.scale, target)


def fit_learned_loss(epochs, **options):
    model, loss = make_step().model, LearnedLoss()
    optimizer = optim.Adam([*model.parameters(), *loss.parameters(), loss.scale], 0.05)
    step = rg.TrainStep(model, loss, optimizer)
    rg.fit(step, (X, Y), epochs=epochs, batch_size=8, **options)
    return weights(step), {k: v.tolist() for k, v in loss.state_dict().items()}, loss.scale.item()


def test_what_is_trained_besides_the_model_resumes_too(tmp_path):
    options = {"checkpoint": tmp_path / "run", "resume": True}
    fit_learned_loss(2, **options)
    assert fit_learned_loss(4, **options) == fit_learned_loss(4)


def test_what_is_trained_besides_the_model_returns_to_its_best_too(tmp_path):
    options = {"checkpoint": tmp_path / "run", "resume": True, "patience": 2, "mode": "max"}
    fit_learned_loss(3, **options, **scripted(1, 3, 2))
    assert fit_learned_loss(9, **options, **scripted(2)) == fit_learned_loss(2)


def test_validation_does_not_train_the_loss():
    assert fit_learned_loss(2, validation=(X + 5, Y)) == fit_learned_loss(2)


def test_a_checkpoint_that_does_not_fit_is_named_and_changes_nothing(tmp_path):
    path = tmp_path / "run"
    options = {"epochs": 1, "batch_size": 8, "checkpoint": path, "resume": True}
    rg.fit(make_step(), (X, Y), **options)
    model = make_step().model
    for step, extra, cause in [
        (make_step(nn.Linear(6, 6)), {}, "missing keys"),
        (rg.TrainStep(model, F.cross_entropy, optim.Adam(model[0].parameters())), {}, "groups"),
        (rg.TrainStep(model, LearnedLoss(), optim.Adam(model.parameters())), {}, "its loss"),
        (make_step(), {"validation": (X, Y)}, "figures"),
        (make_step(), {"patience": 1}, "without patience"),
    ]:
        before = weights(step)
        with pytest.raises(ValueError, match=f"cannot resume from .*run: .*{cause}"):
            rg.fit(step, (X, Y), **options, **extra)
        assert weights(step) == before
    rg.save(model.state_dict(), path)
    with pytest.raises(ValueError, match="fit did not write it"):
        rg.fit(make_step(), (X, Y), **options)


def test_skipped_steps_are_left_out_of_the_mean_but_a_skipped_epoch_raises():
    step, bad = make_step(lr=0.0, on_nonfinite="skip"), (X * np.nan, Y)
    assert rg.fit(step, [bad, (X, Y)], epochs=1)["loss"] == [step(X, Y).item()]
    with pytest.raises(FloatingPointError, match="all 2 steps of epoch 1 were skipped"):
        rg.fit(step, [bad, bad], epochs=1)


@pytest.mark.parametrize("make", [lambda *arrays: arrays, TensorDataset])
def test_a_last_batch_of_one_row_is_refused_at_once_only_if_it_would_fail(make):
    step = make_step(nn.BatchNorm1d(6))
    with pytest.raises(ValueError, match=r"one row.*drop_last=True"):
        rg.fit(step, make(X, Y), epochs=1, batch_size=7)
    assert step.stats().replays == 0
    rg.fit(step, make(X, Y), epochs=1, batch_size=7, drop_last=True)
    sequences = make_step(nn.Unflatten(1, (2, 3)), nn.BatchNorm1d(2), nn.Flatten())
    rg.fit(sequences, make(X, Y), epochs=1, batch_size=7)
    assert (step.stats().replays, sequences.stats().replays) == (3, 4)


def test_ctrl_c_stops_once_the_step_and_its_scheduler_are_done():
    class Interrupted(lr_scheduler.StepLR):
        def step(self):
            if step.stats().replays == 2:
                signal.raise_signal(signal.SIGINT)
            super().step()

    step = make_step()
    scheduler = Interrupted(step.optimizer, 1)
    step.model.eval()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            rg.fit(step, [(X, Y)] * 9, epochs=9, scheduler=scheduler, scheduler_interval="step")
    finally:
        left = signal.signal(signal.SIGINT, previous)
    assert (step.stats().replays, scheduler.last_epoch, step.model.training) == (2, 2, False)
    assert left is signal.default_int_handler


def test_progress_shows_only_on_a_terminal(capsys, monkeypatch):
    rg.fit(make_step(), [(X, Y)], epochs=2)
    assert tuple(capsys.readouterr()) == ("", "")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    rg.fit(make_step(), [(X, Y)], epochs=2, progress=False)
    assert tuple(capsys.readouterr()) == ("", "")
    rg.fit(make_step(), [(X, Y)], epochs=2)
    shown = capsys.readouterr().err
    assert "step/s" in shown
    assert "epoch 2/2: loss 0." in shown


def test_progress_shows_on_a_real_terminal_for_a_feed_with_no_length():
    termios = pytest.importorskip("termios")
    screen, line = os.openpty()
    termios.tcsetwinsize(line, (24, 80))
    shown = b""
    with open(screen, "rb", 0) as reader, open(line, "w") as terminal:
        with contextlib.redirect_stderr(terminal):
            rg.fit(make_step(), iter([(X, Y)]), epochs=1)
        print("end", file=terminal, flush=True)
        while b"end" not in shown:
            shown += reader.read(4096)
    assert b"step/s" in shown
    assert b"epoch 1/1: loss 0." in shown


def test_plot_draws_every_figure():
    matplotlib = pytest.importorskip("matplotlib")
    matplotlib.use("agg")
    options = {"validation": (X, Y), "metrics": {"accuracy": accuracy}}
    history = rg.fit(make_step(), [(X, Y)], epochs=2, **options)
    drawn = [{x.get_label(): list(x.get_ydata()) for x in a.lines} for a in history.plot().axes]
    panels = ["loss", "val_loss"], ["val_accuracy"]
    assert drawn == [{name: history[name] for name in names} for names in panels]


def test_plot_without_matplotlib_names_the_fix(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        rg.fit(make_step(), [(X, Y)], epochs=1).plot()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"step": print}, TypeError, "takes a TrainStep"),
        ({"epochs": -1}, ValueError, "epochs"),
        ({"batch_size": None}, TypeError, "pass batch_size"),
        ({"data": (X,)}, ValueError, "then the target"),
        ({"data": (X, Y[1:])}, ValueError, "same number of rows"),
        ({"data": (X[:0], Y[:0])}, ValueError, "no batches"),
        ({"data": X, "batch_size": None}, TypeError, "tuple of arrays"),
        ({"data": X}, TypeError, "tuple of arrays"),
        ({"data": ((X, Y), (X, Y))}, ValueError, "in a list, not a tuple"),
        ({"data": list(zip(X, Y, strict=True))}, ValueError, "samples in a DataLoader"),
        ({"data": [(X, Y)]}, ValueError, "leave out batch_size"),
        ({"data": iter([(X, Y)]), "batch_size": None}, TypeError, "one pass uses up"),
        ({"data": [{"x": X}], "batch_size": None}, TypeError, "is a dict"),
        ({"validation": 0.2}, TypeError, "validation must be"),
        ({"metrics": ["accuracy"]}, TypeError, "dict of names and functions"),
        ({"metrics": {"loss": accuracy}}, ValueError, "rename"),
        ({"monitor": "val_loss"}, ValueError, r"one of \['loss'\]"),
        (scripted(), ValueError, "mode must be"),
        ({"patience": 0}, ValueError, "patience"),
        ({"scheduler_interval": "batch"}, ValueError, "'epoch' or 'step'"),
        ({"scheduler": lr_scheduler.StepLR(make_step().optimizer, 1)}, ValueError, "another opt"),
        ({"resume": True}, ValueError, "pass checkpoint"),
        ({"checkpoint": "no/such/place"}, FileNotFoundError, "no directory"),
    ],
)
def test_bad_arguments_are_named_before_any_step(options, error, message):
    step = make_step()
    with pytest.raises(error, match=message):
        rg.fit(**{"step": step, "data": (X, Y), "epochs": 2, "batch_size": 8, **options})
    assert step.stats().replays == 0
