"""PyTorch's switch for anomaly detection, which scripts set either way before they start."""

import warnings

from .._base.publishing import publish


class set_detect_anomaly:
    """Only warns when it is turned on, since there is no anomaly detection. It is a call or a
    context manager."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        if mode:
            warnings.warn(
                "set_detect_anomaly: replaygrad does not look for the op that makes a NaN; "
                "gradient_report(model) shows the layers whose gradients are not finite",
                stacklevel=2,
            )

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        pass


publish("replaygrad.autograd", set_detect_anomaly)
