"""Fine-tunes timm's pretrained ResNet-18 on line images, Fashion-MNIST or MNIST, in plain PyTorch
and with one decorator. It needs `timm`, which downloads the weights from huggingface.co."""

import argparse
from collections.abc import Callable

import timm
import torch
from torch.nn import functional as F

import image_data
import training
from race import Compile, race

ROWS = 32
SIDE = 64
TEST_ROWS = 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    image_data.add_option(parser)
    training.add_options(parser, steps=300)
    options = parser.parse_args()
    data = image_data.load(options.data, options.seed)
    images, labels = map(torch.from_numpy, data.train)
    test_images, test_labels = (torch.from_numpy(part[:TEST_ROWS]) for part in data.test)

    def prepare(compile: Compile) -> Callable[[], str]:
        classes = len(data.class_names)
        model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=classes)
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, options.steps + 1)

        def scores(x: torch.Tensor) -> torch.Tensor:
            return model(F.interpolate(x, SIDE, mode="bilinear").expand(-1, 3, -1, -1))

        @compile
        def step(x: torch.Tensor, y: torch.Tensor) -> None:
            optimizer.zero_grad()
            F.cross_entropy(scores(x), y).backward()
            optimizer.step()

        def run() -> str:
            for rows in torch.randint(len(images), (options.steps, ROWS)):
                step(images[rows], labels[rows])
                scheduler.step()
            model.eval()
            with torch.no_grad():
                guesses = torch.cat([scores(x).argmax(1) for x in test_images.split(ROWS)])
            return f"test accuracy {(guesses == test_labels).float().mean():.3f}"

        return run

    race(prepare, options.seed)


if __name__ == "__main__":
    main()
