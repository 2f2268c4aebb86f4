"""Setting the switches of a backend for a while."""

import contextlib
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def changed(module: str, **flags: object) -> Iterator[None]:
    """A block in which a module's flags have these values. `None` leaves a flag as it is."""
    names = vars(sys.modules[module])
    earlier = {name: names[name] for name in flags}
    names.update({name: value for name, value in flags.items() if value is not None})
    try:
        yield
    finally:
        names.update(earlier)
