"""Fits a two-layer network to line images, Fashion-MNIST or MNIST, with `rg.fit` as the loop."""

import argparse

import image_data
import replaygrad as rg
import training
from replaygrad import nn, optim
from replaygrad.nn import functional as F


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    image_data.add_option(parser)
    training.add_options(parser, epochs=10)
    training.add_device_option(parser)
    options = parser.parse_args()
    data = image_data.load(options.data, options.seed)

    rg.manual_seed(options.seed)
    model = nn.Sequential(
        nn.Flatten(), nn.Linear(28 * 28, 128), nn.ReLU(), nn.Linear(128, len(data.class_names))
    ).to(options.device)
    print(rg.summary(model, data.train[0][:32]))

    step = rg.TrainStep(model, F.cross_entropy, optim.Adam(model.parameters(), lr=1e-3))
    history = rg.fit(step, data.train, epochs=options.epochs, batch_size=32, validation=data.test)
    for epoch, (loss, test_loss) in enumerate(
        zip(history["loss"], history["val_loss"], strict=True), 1
    ):
        print(f"epoch {epoch}: loss {loss:.5f}, on the test images {test_loss:.5f}")
    image_data.print_test_results(model, data)


if __name__ == "__main__":
    main()
