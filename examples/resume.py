"""Stops a run halfway, resumes it from a checkpoint, and gets the bits of an unbroken run."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

import regression
import replaygrad as rg
import training
from replaygrad import nn, optim
from replaygrad.nn import functional as F


class Run:
    """All that changes in training. Shuffling and dropout make the random state a part of it."""

    def __init__(self, epochs: int, seed: int) -> None:
        rg.manual_seed(seed)
        self.model = nn.Sequential(
            nn.Linear(4, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Dropout(0.05), nn.Linear(64, 1)
        )
        self.optimizer = optim.AdamW(self.model.parameters(), lr=1e-2)
        self.scheduler = optim.lr_scheduler.CosineAnnealingLR(self.optimizer, epochs)
        self.step = rg.TrainStep(self.model, F.mse_loss, self.optimizer)
        self.epoch = 0

    def train(self, data: regression.Split, until: int) -> None:
        """Trains to the end of epoch `until`."""
        while self.epoch < until:
            batches = rg.batches(*data, batch_size=50, shuffle=True)
            loss = np.mean([self.step(x, y).item() for x, y in batches])
            self.scheduler.step()
            self.epoch += 1
            print(f"  epoch {self.epoch}: loss {loss:.9f}")

    def save(self, path: Path) -> None:
        """Writes a checkpoint."""
        checkpoint = {
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scheduler": self.scheduler.state_dict(),
            "random": rg.get_rng_state(),
            "epoch": self.epoch,
        }
        rg.save(checkpoint, path)

    def load(self, path: Path) -> None:
        """Goes on from a checkpoint."""
        checkpoint = rg.load(path)
        self.model.load_state_dict(checkpoint["model"])
        self.optimizer.load_state_dict(checkpoint["optimizer"])
        self.scheduler.load_state_dict(checkpoint["scheduler"])
        rg.set_rng_state(checkpoint["random"])
        self.epoch = checkpoint["epoch"]

    def bits(self) -> list[bytes]:
        """Returns the bytes of the model's weights and statistics."""
        return [value.numpy().tobytes() for value in self.model.state_dict().values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    training.add_options(parser, epochs=6)
    options = parser.parse_args()
    data = regression.generate(5000, np.random.default_rng(options.seed))

    print("unbroken:")
    unbroken = Run(options.epochs, options.seed)
    unbroken.train(data, until=options.epochs)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "checkpoint.safetensors"
        print("stopped halfway:")
        stopped = Run(options.epochs, options.seed)
        stopped.train(data, until=options.epochs // 2)
        stopped.save(path)

        print("resumed:")
        # Another seed, so that whatever agrees has come from the file.
        resumed = Run(options.epochs, options.seed + 1)
        resumed.load(path)
        resumed.train(data, until=options.epochs)

    if resumed.bits() != unbroken.bits():
        sys.exit("error: the resumed run differs from the unbroken one")
    print("\nthe resumed run has the same bits as the unbroken one")


if __name__ == "__main__":
    main()
