"""Trains a residual network with batch normalization on line images, Fashion-MNIST or MNIST."""

import argparse

import image_data
import replaygrad as rg
import training
from replaygrad import nn, optim
from replaygrad.nn import functional as F


def normalized_conv(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Module:
    """Returns a convolution and its BatchNorm, whose shift takes the place of a bias."""
    conv = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class Block(nn.Module):
    """Two convolutions, added to the input, which is projected if its shape must change."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first = normalized_conv(inputs, outputs, stride=stride)
        self.second = normalized_conv(outputs, outputs)
        keeps_shape = inputs == outputs and stride == 1
        self.shortcut = (
            nn.Identity() if keeps_shape else normalized_conv(inputs, outputs, 1, stride)
        )

    def forward(self, x: rg.Tensor) -> rg.Tensor:
        return F.relu(self.second(F.relu(self.first(x))) + self.shortcut(x))


def build_model(classes: int) -> nn.Module:
    """Returns a network from images, (N, 1, H, W), to logits, (N, classes)."""
    return nn.Sequential(
        normalized_conv(1, 16),
        nn.ReLU(),
        Block(16, 16, stride=1),
        Block(16, 32, stride=2),
        Block(32, 64, stride=2),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, classes),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    image_data.add_option(parser)
    training.add_options(parser, epochs=5)
    training.add_device_option(parser)
    options = parser.parse_args()
    data = image_data.load(options.data, options.seed)

    rg.manual_seed(options.seed)
    model = build_model(len(data.class_names)).to(options.device)
    step = rg.TrainStep(model, F.cross_entropy, optim.Adam(model.parameters(), lr=3e-3))
    seconds = training.train(
        step, data.train, epochs=options.epochs, seed=options.seed, batch_size=64
    )

    image_data.print_test_results(model, data)
    training.print_step_time(seconds)
    training.print_plan(step)


if __name__ == "__main__":
    main()
