"""Shows where the time and the memory of one training step of the CNN example go."""

import argparse
import statistics
import time
from collections.abc import Callable

import numpy as np

import cnn
import line_images
import replaygrad as rg
import training
from replaygrad import optim
from replaygrad.nn import functional as F


def seconds_of(call: Callable[[], object], repeats: int) -> float:
    """Returns the median time of a call."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trace", metavar="PATH", help="also write a timeline, for Perfetto")
    options = parser.parse_args()

    x, y = line_images.generate(training.BATCH_SIZE, np.random.default_rng(0))
    rg.manual_seed(0)
    model = cnn.build_model(len(line_images.CLASS_NAMES))
    step = rg.TrainStep(model, F.cross_entropy, optim.Adam(model.parameters(), weight_decay=1e-4))
    forward = rg.no_grad()(rg.compile(model))

    first = seconds_of(lambda: step(x, y), repeats=1)
    replayed = seconds_of(lambda: step(x, y), repeats=50)
    print(f"first step (trace, compile, run) {first * 1e3:8.2f} ms")
    print(f"replayed step                    {replayed * 1e3:8.2f} ms")
    print(f"forward only, replayed           {seconds_of(lambda: forward(x), 50) * 1e3:8.2f} ms")

    with rg.profile() as profile:
        step(x, y)
    print(f"\none replayed step\n\n{profile}")

    stats = step.stats()
    print(
        f"\nbuffer reuse by count: {stats.allocations} temporaries share {stats.buffers} places "
        f"({1 - stats.buffers / stats.allocations:.0%} saved)\n"
        f"buffer reuse by bytes: {stats.unpooled_bytes:,} fit in {stats.arena_bytes:,} "
        f"({1 - stats.arena_bytes / stats.unpooled_bytes:.0%} saved)"
    )
    if options.trace:
        try:
            profile.export_chrome_trace(options.trace)
        except OSError as error:
            parser.exit(1, f"error: cannot write {options.trace}: {error.strerror}\n")


if __name__ == "__main__":
    main()
