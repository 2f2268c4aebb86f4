"""Changing the training mode of a model for a while."""

import contextlib
from collections.abc import Iterator

from . import Module


@contextlib.contextmanager
def preserve_training_mode(model: Module) -> Iterator[None]:
    """Afterwards puts each part of the model back in the mode that it had."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        yield
    finally:
        if any(module.training != mode for module, mode in modes):
            # A model may override `train`, and must hear of the change.
            model.train(modes[0][1])
            for module, mode in modes:
                module.training = mode
