"""The named products, integer products and `einsum`."""

from .row import Row, call, labels, positive, within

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
    Row("addbmm", call("addbmm", beta=2, alpha=0.5), (2,), (2, 3, 4), (2, 4, 2)),
    Row("addmv", call("addmv", beta=0.5), (2,), (2, 3), (3,)),
    Row("addr", call("addr", alpha=-2), (3,), (2,), (3,)),
    Row("tensordot", call("tensordot"), (2, 3, 4), (3, 4, 2)),
    Row("tensordot-lists", call("tensordot", ([2, 0], [0, -1])), (2, 3, 4), (4, 1, 2)),
    Row(
        "einsum-sublists",
        lambda lib, a, b: lib.einsum(a, [..., 30], b, [30, 1], [1, ...]),
        (2, 3),
        (3, 4),
    ),
    Row("inner", call("inner"), (2, 1, 3), (4, 3)),
    Row("vdot", call("vdot"), (3,), (3,)),
    Row("ger", call("ger"), (2,), (3,)),
    Row("kron", call("kron"), (2, 3), (2, 1, 2)),
    Row("cross", call("cross", 0), (3, 2), (3, 1)),
    Row("linalg-cross", within("linalg", "cross"), (2, 3), (1, 3)),
    Row("linalg-matmul", within("linalg", "matmul"), (2, 3), (3,)),
    Row("linalg-vecdot", within("linalg", "vecdot", dim=0), (3, 2), (3, 1)),
    Row("multi_dot", lambda lib, *xs: lib.linalg.multi_dot(xs), (4, 2), (2, 5), (5, 3), (3,)),
    Row("matrix_power", call("matrix_power", 2), (3, 3)),
    *(Row(f"matrix_power-{n}", within("linalg", "matrix_power", n), (2, 2, 2)) for n in (1, 5)),
    Row("vander", lambda lib, x: lib.vander(x.detach(), 3), (4,)),
    Row("linalg-vander", within("linalg", "vander", N=4), (2, 3)),
    Row("cov", call("cov"), (3, 5)),
    Row(
        "cov-weights",
        lambda lib, x, f, a: lib.cov(x, fweights=f + 1, aweights=a),
        *((2, 4), labels(3, 4), positive(4)),
    ),
    Row("corrcoef", lambda lib, x: lib.corrcoef(x).triu(1), (3, 5)),
]
