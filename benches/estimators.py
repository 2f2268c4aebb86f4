"""Times `fit` of our estimators against scikit-learn's, for the same epochs, batches and seed.

    python benches/estimators.py [--rounds 5] [--threads 2]

Each fit is of a new estimator, so it includes tracing and compiling.
"""

import argparse
import statistics
import time
import warnings
from typing import Any, NamedTuple

import numpy as np
import sklearn
from sklearn import datasets, neural_network
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits  # type: ignore[import-not-found,import-untyped,unused-ignore]

import replaygrad as rg
import replaygrad.sklearn
from measurement import DisagreementError
from report import paragraph, table

# Rounding sends two runs apart in float32, by a sample or two of the test set.
SCORE_TOLERANCES = {"float64": 1e-6, "float32": 0.01}
# Longer than idle threads spin, so that one library's do not slow the other.
PAUSE_SECONDS = 0.15


class Case(NamedTuple):
    """A data set, and how it is fitted. All else has its default."""

    data: str
    dtype: str
    batch_size: int
    epochs: int


CASES = [
    Case(data, dtype, batch_size, epochs)
    for data in ("digits", "diabetes")
    for batch_size, epochs in ((200, 200), (32, 50))
    for dtype in ("float64", "float32")
]


def load(case: Case) -> list[Any]:
    """Returns the features to train and to test on, and then the targets."""
    x, y = getattr(datasets, f"load_{case.data}")(return_X_y=True)
    x = (x - x.mean()) / x.std()
    if case.data == "diabetes":
        y = ((y - y.mean()) / y.std()).astype(case.dtype)
    return list(train_test_split(x.astype(case.dtype), y, random_state=0))


def fit(library: Any, case: Case, data: list[Any]) -> tuple[float, float]:
    """Returns the seconds of one fit, and its score on the test set."""
    x, test_x, y, test_y = data
    kind = library.MLPClassifier if case.data == "digits" else library.MLPRegressor
    model = kind(
        batch_size=case.batch_size, max_iter=case.epochs, n_iter_no_change=np.inf, random_state=0
    )
    time.sleep(PAUSE_SECONDS)
    start = time.perf_counter()
    model.fit(x, y)
    return time.perf_counter() - start, model.score(test_x, test_y)


def compare(case: Case, rounds: int, threads: int) -> list[str]:
    """Returns a row of the table. scikit-learn gets the better of one thread and all of them."""
    data = load(case)
    peers: dict[int, list[float]] = {1: [], threads: []}
    own = []
    for _ in range(rounds):
        seconds, score = fit(replaygrad.sklearn, case, data)
        own.append(seconds)
        for count, times in peers.items():
            with threadpool_limits(count):
                seconds, expected = fit(neural_network, case, data)
            times.append(seconds)
            if not abs(score - expected) <= SCORE_TOLERANCES[case.dtype]:
                raise DisagreementError(f"{case}: we score {score}, and scikit-learn {expected}")
    ours, theirs = statistics.median(own), min(map(statistics.median, peers.values()))
    times_shown = [f"{theirs * 1e3:.0f}", f"{ours * 1e3:.1f}", f"{theirs / ours:.1f}"]
    return [*map(str, case), *times_shown, f"{expected:.3f}, {score:.3f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=rg.get_num_threads())
    options = parser.parse_args()
    if min(options.rounds, options.threads) < 1:
        parser.error("--rounds and --threads must be at least 1")
    rg.set_num_threads(options.threads)
    warnings.simplefilter("ignore", ConvergenceWarning)
    header = ["data", "dtype", "batch", "epochs", "scikit-learn ms", "ours ms", "ratio", "scores"]
    print(table(header, [compare(case, options.rounds, options.threads) for case in CASES]))
    print()
    print(
        paragraph(
            f"scikit-learn {sklearn.__version__}; threads: {options.threads}, or one for",
            f"scikit-learn where that is faster. Medians of {options.rounds} alternating rounds,",
            "with tracing and compiling. Scores are on a held-out quarter, scikit-learn's first.",
        )
    )


if __name__ == "__main__":
    main()
