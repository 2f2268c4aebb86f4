"""What `fit` returns."""

from collections.abc import Iterable
from typing import Any

from ..._base.publishing import serializable


@serializable
class History(dict[str, list[float]]):
    """A list for each metric, with one number an epoch: "loss", any of validation and metrics, and
    "lr", the first group's learning rate as the epoch began.

    `best_epoch` is the place in these lists of the best monitored metric, and `stopped_early` says
    whether patience ran out.
    """

    def __init__(self, names: Iterable[str] = ()) -> None:
        super().__init__({name: [] for name in names})
        self.best_epoch: int | None = None
        self.stopped_early = False

    @property
    def epochs(self) -> int:
        """The number of epochs that ran, before a resume too."""
        return len(self["loss"])

    def plot(self) -> Any:
        """Draws a panel for each metric against the epoch, and returns the Matplotlib figure."""
        try:
            from matplotlib import pyplot, ticker
        except ImportError:
            raise ImportError("plot needs Matplotlib: pip install matplotlib") from None
        panels: dict[str, list[str]] = {}
        for name, values in self.items():
            if name != "lr" or len(set(values)) > 1:
                panels.setdefault(name.removeprefix("val_"), []).append(name)
        figure, grid = pyplot.subplots(
            1, len(panels), figsize=(4.5 * len(panels), 3.5), squeeze=False, layout="constrained"
        )
        for axes, (title, names) in zip(grid[0], panels.items(), strict=True):
            for name in names:
                axes.plot(range(1, self.epochs + 1), self[name], marker=".", label=name)
            axes.set(xlabel="epoch", ylabel=title)
            axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
            axes.legend()
        return figure
