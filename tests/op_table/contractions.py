"""The named products, integer products and `einsum`."""

from .row import Row, call, labels

EQUATIONS = {
    "ij,jk->ik": [(2, 3), (3, 4)],
    "ij, kj": [(2, 3), (4, 3)],
    "bhid,bhjd->bhij": [(2, 2, 3, 4), (2, 2, 5, 4)],
    "bi,bi->b": [(3, 4), (3, 4)],
    "i,j->ji": [(2,), (3,)],
    "ij,ij->ij": [(2, 1), (2, 3)],
    "ij,jk->ki": [(2, 1), (3, 4)],
    "ab,cd->c": [(2, 3), (4, 2)],
    "bi,oij,bj->bo": [(2, 3), (4, 3, 5), (2, 5)],
    "ab,bc,cd,da": [(2, 3), (3, 4), (4, 2), (2, 2)],
    "ik,jk,j->i": [(6, 2), (7, 2), (7,)],
    "az,cd,bc,ab->d": [(5, 2), (4, 3), (1, 4), (5, 6)],
    "ab,ef,cd,ij,gh,bc,fg,de,hi->ja": [(2, 2)] * 9,
    "...ij,...jk->...ik": [(2, 1, 3, 4), (5, 4, 2)],
    "i...,i": [(3, 2, 4), (3,)],
    "...i->i": [(2, 3, 4)],
    "bA": [(2, 3)],
    "ii": [(3, 3)],
    "iji->ji": [(3, 2, 3)],
    "iii,ij->j": [(2, 2, 2), (2, 3)],
    ",i->i": [(), (3,)],
    "ik,kj": [(2, 0), (0, 3)],
}
INTEGER_SHAPES = [((3,), (3,)), ((2, 3), (3,)), ((3,), (2, 3, 4)), ((2, 1, 2, 3), (5, 3, 4))]


def einsum(equation):
    return lambda lib, *tensors: lib.einsum(equation, *tensors)


ROWS = [
    *(Row(f"einsum-{text}", einsum(text), *shapes) for text, shapes in EQUATIONS.items()),
    Row("einsum-list", lambda lib, a, b: lib.einsum("i,i", [a, b]), (3,), (3,)),
    Row("einsum-int", einsum("ij,jk"), labels(5, 2, 3), labels(5, 3, 2)),
    *(
        Row(f"matmul-int-{len(a)}-{len(b)}", call("matmul"), labels(9, *a), labels(9, *b))
        for a, b in INTEGER_SHAPES
    ),
    Row("dot", call("dot"), (5,), (5,)),
    Row("dot-large-int", call("dot"), [2**40 + 1, 3], [2**20 + 1, 5]),
    Row("mv", call("mv"), (2, 3), (3,)),
    Row("mm", lambda lib, a, b: a.T.mm(b), (3, 2), (3, 4)),
    Row("bmm", call("bmm"), (2, 3, 4), (2, 4, 5)),
    Row("outer", call("outer"), (2,), (3,)),
    Row("addmm", call("addmm", beta=0.5, alpha=2), (4,), (2, 3), (3, 4)),
    Row("baddbmm", call("baddbmm"), (2, 1, 5), (2, 3, 4), (2, 4, 5)),
]
