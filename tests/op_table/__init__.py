"""One row for each way to use each op, in one module a family.

To cover an op, add a `Row` to its family's `ROWS`; list a new family below. `test_op_gradients.py`
and `parity/test_op_parity.py` then check its value and two derivatives, eager and compiled.
"""

from . import elementwise, layers, promotion, reductions, views, writes

FAMILIES = (elementwise, layers, promotion, reductions, views, writes)

ROWS = {
    f"{family.__name__.rpartition('.')[2]}.{row.name}": row
    for family in FAMILIES
    for row in family.ROWS
}
assert len(ROWS) == sum(len(family.ROWS) for family in FAMILIES), "two rows share a name"
