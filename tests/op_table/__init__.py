"""One row for each way to use each op, in one module a family.

To cover an op, add a `Row` to its family's `ROWS`. `test_op_gradients.py` and
`parity/test_op_parity.py` then check its value and two derivatives, eager and compiled.
"""

import importlib
import pkgutil

MODULES = [importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)]
FAMILIES = [module for module in MODULES if hasattr(module, "ROWS")]

ROWS = {
    f"{family.__name__.rpartition('.')[2]}.{row.name}": row
    for family in FAMILIES
    for row in family.ROWS
}
assert len(ROWS) == sum(len(family.ROWS) for family in FAMILIES), "two rows share a name"
