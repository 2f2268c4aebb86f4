"""Trains a small convolutional network on generated line images, Fashion-MNIST or MNIST."""

import argparse

import image_data
import replaygrad as rg
import training
from replaygrad import optim
from replaygrad._demo.cnn import build_model
from replaygrad.nn import functional as F

__all__ = ["build_model", "main"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    image_data.add_option(parser)
    training.add_options(parser, epochs=5)
    training.add_device_option(parser)
    options = parser.parse_args()
    data = image_data.load(options.data, options.seed)

    rg.manual_seed(options.seed)
    model = build_model(len(data.class_names)).to(options.device)
    optimizer = optim.Adam(model.parameters(), lr=training.LEARNING_RATE, weight_decay=1e-4)
    step = rg.TrainStep(model, F.cross_entropy, optimizer)
    seconds = training.train(step, data.train, epochs=options.epochs, seed=options.seed)

    image_data.print_test_results(model, data)
    training.print_step_time(seconds)
    training.print_plan(step)


if __name__ == "__main__":
    main()
