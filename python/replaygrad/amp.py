"""PyTorch's automatic mixed precision. Here only the operands of products are rounded."""

import functools
import threading
import warnings
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar, cast

from . import _core
from ._base.dtypes import DTypeLike, names_bfloat16
from ._base.precision import is_cpu
from ._base.shapes import integer

__all__ = ["GradScaler", "autocast"]

_F = TypeVar("_F", bound=Callable[..., Any])
_T = TypeVar("_T")


class _Entered(threading.local):
    """The settings that each `autocast` found on this thread, the innermost last.

    They are kept apart from the object, so that threads can share it, and no guard or copy of it
    sees a change.
    """

    def __init__(self) -> None:
        self.earlier: dict[autocast, list[bool]] = {}


_entered = _Entered()


class autocast:
    """Gives the products inside it, and their gradients, the precision "medium", as a context
    manager or a decorator.

    It holds for this thread. Unlike PyTorch's, it leaves every result float32. With
    `enabled=False`, products follow `set_float32_matmul_precision` again, and so they do, with a
    warning, for any `dtype` but `bfloat16`. For a device but the CPU it changes nothing, and
    `cache_enabled` is a hint.
    """

    def __init__(
        self,
        device_type: str,
        dtype: DTypeLike | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        self._is_cpu = is_cpu("autocast", device_type)
        self._enabled = bool(enabled)
        if self._is_cpu and self._enabled and not (dtype is None or names_bfloat16(dtype)):
            self._enabled = False
            warnings.warn(
                f"autocast rounds only to bfloat16, so it is disabled for {dtype!r}; pass "
                "dtype=bfloat16, or enabled=False",
                stacklevel=2,
            )

    def __enter__(self) -> Self:
        if self._is_cpu:
            _entered.earlier.setdefault(self, []).append(_core.set_autocast(self._enabled))
        return self

    def __exit__(self, *exception: object) -> None:
        if earlier := _entered.earlier.get(self):
            _core.set_autocast(earlier.pop())
            if not earlier:
                del _entered.earlier[self]

    def __call__(self, function: _F) -> _F:
        if not callable(function):
            raise TypeError(
                f"autocast decorates a function, not a {type(function).__name__}; for a block of "
                "code, write `with autocast('cpu'):`"
            )

        # The attributes of a module or of a compiled function would be stale copies here.
        @functools.wraps(function, updated=())
        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        return cast(_F, call)


class GradScaler:
    """PyTorch's loss scaler, with a scale that is always 1, as gradients stay float32.

    It never skips a step; `TrainStep(..., on_nonfinite="skip")` does that. The other arguments are
    only kept, for the getters and for `state_dict`.
    """

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if enabled and not (growth_factor > 1 > backoff_factor):
            raise ValueError(
                "GradScaler: growth_factor must be over 1 and backoff_factor under 1, not "
                f"{growth_factor} and {backoff_factor}"
            )
        self._enabled = bool(enabled)
        self.set_growth_factor(growth_factor)
        self.set_backoff_factor(backoff_factor)
        self.set_growth_interval(growth_interval)

    def scale(self, outputs: _T) -> _T:
        """Returns the tensor, or the tensors, as they are."""
        return outputs

    def unscale_(self, optimizer: Any) -> None:
        """Does nothing: the gradients were never scaled."""

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """Returns `optimizer.step(*args, **kwargs)`."""
        if not callable(getattr(optimizer, "step", None)):
            raise TypeError(f"GradScaler.step takes an optimizer, not {type(optimizer).__name__}")
        return optimizer.step(*args, **kwargs)

    def update(self, new_scale: Any = None) -> None:
        """Does nothing: the scale stays 1."""

    def get_scale(self) -> float:
        """Returns 1."""
        return 1.0

    def is_enabled(self) -> bool:
        """Returns the argument `enabled`."""
        return self._enabled

    def get_growth_factor(self) -> float:
        """Returns the growth factor, which has no effect."""
        return self._growth_factor

    def set_growth_factor(self, new_factor: float) -> None:
        """Sets the growth factor, which has no effect."""
        self._growth_factor = float(new_factor)

    def get_backoff_factor(self) -> float:
        """Returns the backoff factor, which has no effect."""
        return self._backoff_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        """Sets the backoff factor, which has no effect."""
        self._backoff_factor = float(new_factor)

    def get_growth_interval(self) -> int:
        """Returns the growth interval, which has no effect."""
        return self._growth_interval

    def set_growth_interval(self, new_interval: int) -> None:
        """Sets the growth interval, which has no effect."""
        self._growth_interval = integer("GradScaler", "growth_interval", new_interval, 0)

    def state_dict(self) -> dict[str, Any]:
        """Returns the state under PyTorch's keys, or nothing if the scaler is not enabled."""
        if not self._enabled:
            return {}
        return {
            "scale": self.get_scale(),
            "growth_factor": self._growth_factor,
            "backoff_factor": self._backoff_factor,
            "growth_interval": self._growth_interval,
            "_growth_tracker": 0,
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Takes the factors and the interval of any scaler's state, which may be empty."""
        if not isinstance(state_dict, Mapping):
            raise TypeError(
                f"GradScaler: the state must be a dict, not {type(state_dict).__name__}"
            )
        if not (self._enabled and state_dict):
            return
        keys = "growth_factor", "backoff_factor", "growth_interval"
        if missing := [key for key in keys if key not in state_dict]:
            raise ValueError(f"GradScaler: the state lacks {missing}; pass a scaler's state_dict()")
        vars(self).update(vars(GradScaler(**{key: state_dict[key] for key in keys})))
