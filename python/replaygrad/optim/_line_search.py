"""A search for a step that meets the strong Wolfe conditions: first a bracket, then a zoom into it.
See Nocedal and Wright, Numerical Optimization, section 3.5."""

import math
from collections.abc import Callable
from typing import NamedTuple

from .._tensors.tensor import Tensor

# The part of the first slope that the loss must fall by, and that the new slope must be within.
_DECREASE, _CURVATURE = 1e-4, 0.9
# A trial keeps this part of the bracket's width from its ends, or the bracket might barely shrink.
_MARGIN = 0.1


class Trial(NamedTuple):
    """A point on the line. `slope` is the derivative of the loss by the step."""

    step: float
    loss: float
    slope: float
    grad: Tensor


def _cubic_minimum(a: Trial, b: Trial, lowest: float, highest: float) -> float:
    """Returns the minimum, within bounds, of the cubic with the losses and slopes of two trials."""
    a, b = (a, b) if a.step <= b.step else (b, a)
    try:
        bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.step - b.step)
        root = math.sqrt(bend * bend - a.slope * b.slope)
        part = (b.slope + root - bend) / (b.slope - a.slope + 2 * root)
    except (ValueError, ZeroDivisionError):
        part = math.nan
    if math.isnan(part):
        return (lowest + highest) / 2
    return min(max(b.step - (b.step - a.step) * part, lowest), highest)


class WolfeSearch:
    """One search from `start`, which calls `evaluate(step)` at most `spare` times after the first.
    It gives up on a bracket that is narrower than `resolution`."""

    def __init__(
        self, evaluate: Callable[[float], Trial], start: Trial, spare: int, resolution: float
    ) -> None:
        self._evaluate, self._start = evaluate, start
        self._spare, self._resolution = spare, resolution
        self._calls = 0

    def _try(self, step: float) -> Trial:
        self._calls += 1
        trial = self._evaluate(step)
        # A step into NaN is too long, like any other that raises the loss.
        is_lost = math.isnan(trial.loss) or math.isnan(trial.slope)
        return trial._replace(loss=math.inf) if is_lost else trial

    def _is_too_high(self, trial: Trial) -> bool:
        return trial.loss > self._start.loss + _DECREASE * trial.step * self._start.slope

    def _is_flat(self, trial: Trial) -> bool:
        return abs(trial.slope) <= -_CURVATURE * self._start.slope

    def run(self, step: float) -> Trial:
        """Returns a trial that meets the conditions, or else the best that it found."""
        last, trial = self._start, self._try(step)
        while self._calls <= self._spare:
            if self._is_too_high(trial) or (self._calls > 2 and trial.loss >= last.loss):
                return self._zoom(last, trial)
            if self._is_flat(trial):
                return trial
            if trial.slope >= 0:
                return self._zoom(last, trial)
            nearest = trial.step + 0.01 * (trial.step - last.step)
            last, trial = trial, self._try(_cubic_minimum(last, trial, nearest, 10 * trial.step))
        return self._start if self._start.loss <= trial.loss else trial

    def _zoom(self, best: Trial, other: Trial) -> Trial:
        if other.loss < best.loss:
            best, other = other, best
        was_near_end = False
        while self._calls <= self._spare and abs(best.step - other.step) >= self._resolution:
            left, right = sorted((best.step, other.step))
            step, margin = _cubic_minimum(best, other, left, right), _MARGIN * (right - left)
            is_near_end = min(step - left, right - step) < margin
            if is_near_end and (was_near_end or step in (left, right)):
                step, is_near_end = min(max(step, left + margin), right - margin), False
            was_near_end, trial = is_near_end, self._try(step)
            if self._is_too_high(trial) or trial.loss >= best.loss:
                best, other = (trial, best) if trial.loss < best.loss else (best, trial)
            elif self._is_flat(trial):
                return trial
            else:
                is_past = trial.slope * (other.step - best.step) >= 0
                best, other = trial, best if is_past else other
        return best
