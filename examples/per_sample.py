"""Trains a CNN on gradients that are clipped image by image, and finds the wrong labels by them.

`vmap(grad(loss))` gives the gradient of each image of a batch in one pass. Clipping those limits
what any one image can do to the weights, as differentially private training does. An image whose
label is wrong keeps a large gradient.
"""

import argparse
from typing import Any

import numpy as np

import line_images
import replaygrad as rg
import training
from replaygrad import func, nn, optim
from replaygrad.nn import functional as F

IMAGES, WRONG, BATCH_SIZE, MOST_NORM = 1024, 20, 64, 1.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    training.add_options(parser, epochs=12)
    options = parser.parse_args()

    images, labels = line_images.generate(IMAGES, np.random.default_rng(options.seed))
    classes = len(line_images.CLASS_NAMES)
    labels[:WRONG] = (labels[:WRONG] + 1) % classes

    rg.manual_seed(options.seed)
    model = nn.Sequential(
        *(nn.Conv2d(1, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 16, 3), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, classes)),
    )
    optimizer = optim.Adam(model.parameters(), lr=1e-2)

    def loss(weights: dict[str, rg.Tensor], image: rg.Tensor, label: rg.Tensor) -> rg.Tensor:
        return F.cross_entropy(func.functional_call(model, weights, image[None]), label[None])

    def gradients(x: Any, y: Any) -> tuple[list[rg.Tensor], rg.Tensor]:
        """Returns each parameter's gradients, (N, ...), and the norm of each image's, (N,)."""
        weights = {name: weight.detach() for name, weight in model.named_parameters()}
        grads = list(func.vmap(func.grad(loss), (None, 0, 0))(weights, x, y).values())
        return grads, rg.stack([grad.square().flatten(1).sum(1) for grad in grads]).sum(0).sqrt()

    @rg.compile
    def step(x: Any, y: Any) -> None:
        grads, norms = gradients(x, y)
        shares = (MOST_NORM / norms).clamp(max=1) / len(norms)
        for parameter, grad in zip(model.parameters(), grads, strict=True):
            parameter.grad = rg.tensordot(shares, grad, 1)
        optimizer.step()

    for _ in range(options.epochs):
        for x, y in rg.batches(images, labels, batch_size=BATCH_SIZE, shuffle=True):
            step(x, y)

    suspects = gradients(images, labels)[1].topk(WRONG).indices
    print(
        f"wrong labels among the {WRONG} largest gradients: {(suspects < WRONG).sum()} of {WRONG}"
    )
    print(f"traces: {step.stats().traces}")


if __name__ == "__main__":
    main()
