"""Trains a `lightning` module on line images, Fashion-MNIST or MNIST, as it is and compiled. The
trainer keeps its loop, and PyTorch's autograd calls the compiled backward pass."""

import argparse
import logging
import warnings
from collections.abc import Callable

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import image_data
import training
from race import Compile, race

TRAINING_ROWS = 12_800
TEST_ROWS = 1024


class Classifier(lightning.LightningModule):  # type: ignore[misc]
    def __init__(self, classes: int) -> None:
        super().__init__()
        blocks = (
            (
                nn.Conv2d(inputs, outputs, 3, padding=1),
                nn.BatchNorm2d(outputs),
                nn.ReLU(),
                nn.MaxPool2d(2),
            )
            for inputs, outputs in ((1, 16), (16, 32), (32, 64))
        )
        self.layers = nn.Sequential(
            *(x for block in blocks for x in block), nn.Flatten(), nn.Linear(576, classes)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layers(x)

    def training_step(self, batch: list[torch.Tensor], index: int) -> torch.Tensor:
        loss = nn.functional.cross_entropy(self(batch[0]), batch[1])
        self.log("loss", loss)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), fused=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    image_data.add_option(parser)
    training.add_options(parser, epochs=5)
    options = parser.parse_args()
    data = image_data.load(options.data, options.seed)
    rows = TensorDataset(*(torch.from_numpy(part[:TRAINING_ROWS]) for part in data.train))
    test_images, test_labels = (torch.from_numpy(part[:TEST_ROWS]) for part in data.test)
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", module="lightning")

    def prepare(compile: Compile) -> Callable[[], str]:
        model = compile(Classifier(len(data.class_names)))
        quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
        trainer = lightning.Trainer(
            accelerator="cpu", max_epochs=options.epochs, enable_model_summary=False, **quiet
        )

        def run() -> str:
            trainer.fit(model, DataLoader(rows, 64, shuffle=True))
            with torch.no_grad():
                guesses = model.eval()(test_images).argmax(1)
            return f"test accuracy {(guesses == test_labels).float().mean():.3f}"

        return run

    race(prepare, options.seed)


if __name__ == "__main__":
    main()
