"""The progress bar of `fit`, and its line for each epoch."""

import contextlib
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from .loaders import count_of


class Progress:
    """Writes to standard error: if `wanted`, or by default if that is a terminal."""

    def __init__(self, wanted: bool | None, epochs: int) -> None:
        is_terminal = hasattr(sys.stderr, "isatty") and sys.stderr.isatty()
        self._is_shown = is_terminal if wanted is None else wanted
        self._epochs = epochs

    @contextlib.contextmanager
    def epoch(self, number: int, loader: Iterable[Any]) -> Iterator[Iterable[Any]]:
        """Gives the same batches, which move a bar."""
        if not self._is_shown:
            yield loader
            return
        from tqdm import tqdm

        title = f"epoch {number}/{self._epochs}"
        with tqdm(loader, title, count_of(loader), leave=False, unit="step") as bar:
            yield bar

    def report(self, number: int, logs: dict[str, float]) -> None:
        """Prints the metrics of an epoch."""
        if self._is_shown:
            text = ", ".join(f"{name} {value:.5g}" for name, value in logs.items())
            print(f"epoch {number}/{self._epochs}: {text}", file=sys.stderr, flush=True)
