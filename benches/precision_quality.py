"""Trains three models with exact products and with "medium", and compares what they learn.

An MLP and a CNN learn Fashion-MNIST, and the transformer example its generated text. No time is
reported, so an emulated unit will do: REPLAYGRAD_MATRIX_UNIT=emulated_amx.
"""

import argparse
import contextlib
import functools
import io
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import replaygrad as rg
import report
from replaygrad import nn, optim
from replaygrad.nn import functional as F

sys.path.append(str(Path(__file__).resolve().parent.parent / "examples"))

import image_data
import training
import transformer

# How much worse than "highest" the mean over the seeds may be: in points of accuracy, and in
# percent of the loss.
ACCURACY_MARGIN, LOSS_MARGIN = 0.3, 1.0
EPOCHS = {"mlp": 5, "cnn": 2, "transformer": 5}
_IMAGES_A_BATCH, _WINDOWS_A_BATCH = 128, 16

Split = tuple[NDArray[Any], NDArray[Any]]


class Outcome(NamedTuple):
    """One run's score on held-out data, and how many instructions of its step round."""

    score: float
    rounded: int


def rounded_instructions(explanation: str) -> int:
    """Counts the instructions that use bfloat16, in the text of `explain()`."""
    return sum("bfloat16" in line for line in explanation.partition("\nprecision")[0].splitlines())


def mlp() -> nn.Module:
    """Returns the network of the MLP example."""
    return nn.Sequential(nn.Flatten(), nn.Linear(28 * 28, 128), nn.ReLU(), nn.Linear(128, 10))


def cnn() -> nn.Module:
    """Returns a network of two convolutions and two dense layers."""
    return nn.Sequential(
        *(nn.Conv2d(1, 32, 3, stride=2, padding=1), nn.ReLU()),
        *(nn.Conv2d(32, 32, 3, stride=2, padding=1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32 * 7 * 7, 64), nn.ReLU(), nn.Linear(64, 10)),
    )


def _train(step: rg.TrainStep, data: Split, batch_size: int, epochs: int, seed: int) -> int:
    """Trains on whole batches, so that there is one plan, and counts what that rounds."""
    rows = len(data[0]) // batch_size * batch_size or len(data[0])
    whole = data[0][:rows], data[1][:rows]
    with contextlib.redirect_stdout(io.StringIO()):
        training.train(step, whole, epochs=epochs, seed=seed, batch_size=batch_size)
    step.model.eval()
    return rounded_instructions(step.explain())


def classify(
    build: Callable[[], nn.Module], data: image_data.Dataset, epochs: int, seed: int
) -> Outcome:
    """Trains a classifier. Its score is the test accuracy, in percent."""
    rg.manual_seed(seed)
    model = build()
    step = rg.TrainStep(model, F.cross_entropy, optim.Adam(model.parameters(), lr=2e-3))
    rounded = _train(step, data.train, _IMAGES_A_BATCH, epochs, seed)
    with rg.no_grad():
        batches = rg.batches(*data.test, batch_size=500)
        right = sum(int((model(x).argmax(1) == y).sum()) for x, y in batches)
    return Outcome(100 * right / len(data.test[0]), rounded)


def model_text(epochs: int, seed: int) -> Outcome:
    """Trains as the transformer example does. The score is the test loss, in nats a character."""
    text = transformer.generate_text(np.random.default_rng(seed))
    alphabet, codes = np.unique(list(text), return_inverse=True)
    train, test = map(transformer.windows, np.split(codes, [len(codes) * 9 // 10]))
    rg.manual_seed(seed)
    model = transformer.Transformer(len(alphabet))
    loss = transformer.next_character_loss
    step = rg.TrainStep(model, loss, optim.Adam(model.parameters(), lr=5e-3))
    rounded = _train(step, train, _WINDOWS_A_BATCH, epochs, seed)
    with rg.no_grad():
        return Outcome(loss(model(test[0]), rg.tensor(test[1])).item(), rounded)


def compare(
    name: str, run: Callable[[int], Outcome], seeds: int
) -> tuple[list[list[str]], list[str]]:
    """Returns a model's rows of the table, and what is wrong with them."""
    is_loss, rows, means = name == "transformer", [], []
    for precision in "highest", "medium":
        print(f"{name}, {precision}", file=sys.stderr)
        rg.set_float32_matmul_precision(precision)
        scores, counts = zip(*map(run, range(seeds)), strict=True)
        means.append(statistics.fmean(scores))
        *each, mean = (f"{x:.4f}" if is_loss else f"{x:.2f}%" for x in (*scores, means[-1]))
        title = f"`{name}`, test {'loss' if is_loss else 'accuracy'}"
        rows.append([title, precision, str(min(counts)), ", ".join(each), mean, ""])
    change = 100 * (means[1] / means[0] - 1) if is_loss else means[1] - means[0]
    rows[-1][-1] = f"{change:+.2f}{'%' if is_loss else ' points'}"
    faults = [] if min(counts) else [f"no instruction of {name} rounds"]
    if change > LOSS_MARGIN if is_loss else change < -ACCURACY_MARGIN:
        faults.append(f"{name} learns less with rounded products")
    return rows, faults


def main() -> None:
    """Prints the table, and fails if a model did not round or was harmed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data",
        type=Path,
        default=Path("/usr/share/datasets/fashion-mnist"),
        metavar="FOLDER",
        help="the IDX files of Debian's dataset-fashion-mnist (default: %(default)s)",
    )
    parser.add_argument(
        "--models", nargs="+", choices=list(EPOCHS), default=list(EPOCHS), help="(default: all)"
    )
    parser.add_argument(
        "--seeds", type=training.positive_integer, default=3, help="(default: %(default)s)"
    )
    parser.add_argument(
        "--epochs", type=training.positive_integer, help=f"for every model (default: {EPOCHS})"
    )
    options = parser.parse_args()
    if rg.cpu.matrix_unit() is None:
        parser.error("with no matrix unit nothing rounds; set REPLAYGRAD_MATRIX_UNIT=emulated_amx")

    epochs = {name: options.epochs or EPOCHS[name] for name in options.models}
    images = functools.cache(lambda: image_data.load(options.data, seed=0))

    def run(name: str, seed: int) -> Outcome:
        if name == "transformer":
            return model_text(epochs[name], seed)
        with contextlib.redirect_stdout(sys.stderr):
            data = images()
        return classify(mlp if name == "mlp" else cnn, data, epochs[name], seed)

    results = [compare(name, functools.partial(run, name), options.seeds) for name in epochs]
    header = ["model", "precision", "rounded instructions", "by seed", "mean", "change"]
    print(report.table(header, [row for rows, _ in results for row in rows]), end="\n\n")
    print(
        report.paragraph(
            f"replaygrad {rg.__version__} ({rg.cpu.instruction_set()});",
            f"matrix unit: {rg._core.describe_matrix_unit()};",
            f"epochs: {', '.join(f'{name} {count}' for name, count in epochs.items())}.",
        )
    )
    if faults := [fault for _, found in results for fault in found]:
        sys.exit(f"error: {'; '.join(faults)}")


if __name__ == "__main__":
    main()
