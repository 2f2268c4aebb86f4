"""What `python -m replaygrad demo` runs: a small convolutional network on generated images."""

import statistics
import time

import numpy as np

from .._tensors.generators import manual_seed
from .._training.step import TrainStep
from ..autograd import no_grad
from ..nn.functional import cross_entropy
from ..optim import Adam
from ..utils.data._batches import batches
from . import line_images
from .cnn import build_model

_EPOCHS = 5
_BATCH_SIZE = 32


def run(device: str) -> None:
    """Trains on `device`, and prints each epoch's loss, the test accuracy and the step time."""
    rng = np.random.default_rng(0)
    train, (images, labels) = line_images.generate(1000, rng), line_images.generate(200, rng)
    print(f"line images: {len(train[0]):,} to train on, {len(images)} to test on, on the {device}")

    manual_seed(0)
    model = build_model(len(line_images.CLASS_NAMES)).to(device)
    step = TrainStep(model, cross_entropy, Adam(model.parameters(), weight_decay=1e-4))
    seconds = []
    for epoch in range(1, _EPOCHS + 1):
        losses = []
        for x, y in batches(*train, batch_size=_BATCH_SIZE, shuffle=True, drop_last=True):
            start = time.perf_counter()
            losses.append(step(x, y).item())
            seconds.append(time.perf_counter() - start)
        print(f"epoch {epoch}/{_EPOCHS}: loss {statistics.fmean(losses):.5f}", flush=True)

    with no_grad():
        predicted = model.eval()(images).argmax(1).cpu().numpy()
    print(f"test accuracy: {np.mean(predicted == labels):.2%}")
    print(
        f"step time: median {statistics.median(seconds) * 1e3:.2f} ms for {_BATCH_SIZE} images, "
        f"first {seconds[0] * 1e3:.2f} ms (with the trace)"
    )
