"""Runs a PyTorch program as it is and then through `replaygrad.torch`, and compares their times."""

import time
from collections.abc import Callable
from typing import Any, TypeAlias

import torch

import replaygrad.torch as rt

# Compiles a function or a module, or leaves it as it is.
Compile: TypeAlias = Callable[[Any], Any]


def race(prepare: Callable[[Compile], Callable[[], str]], seed: int) -> None:
    """`prepare(compile)` loads a model, and returns the run that is timed, which says how well it
    has learnt. The time includes every trace and audit."""
    seconds = []
    for name, compile in ("PyTorch", lambda plain: plain), ("replaygrad.torch", rt.compile):
        torch.manual_seed(seed)
        run = prepare(compile)
        start = time.perf_counter()
        quality = run()
        seconds.append(time.perf_counter() - start)
        print(f"{name}: {seconds[-1]:.1f} s, {quality}", flush=True)
    print(f"speed-up {seconds[0] / seconds[1]:.2f}")
