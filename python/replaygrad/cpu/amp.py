"""The older spelling of `amp`, with the device type "cpu"."""

from .. import amp
from .._base.dtypes import DTypeLike, bfloat16

__all__ = ["GradScaler", "autocast"]


class autocast(amp.autocast):
    """The same as `amp.autocast("cpu", ...)`."""

    def __init__(
        self, enabled: bool = True, dtype: DTypeLike = bfloat16, cache_enabled: bool = True
    ) -> None:
        super().__init__("cpu", dtype, enabled, cache_enabled)


class GradScaler(amp.GradScaler):
    """The same as `amp.GradScaler("cpu", ...)`, whose scale is always 1."""

    def __init__(
        self,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        super().__init__("cpu", init_scale, growth_factor, backoff_factor, growth_interval, enabled)
