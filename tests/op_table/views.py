"""Views and indexing."""

import numpy as np

from .row import Row, call

CUBE = (2, 3, 4)
INDICES = {
    "integer": np.s_[1],
    "element": np.s_[-1, 2, -3],
    "column": np.s_[:, 1],
    "steps": np.s_[:, ::2, 1::2],
    "dots": np.s_[..., -2:],
    "new-axes": np.s_[None, 0, ..., None],
    "past-the-end": np.s_[:, 1:99],
    "nothing": np.s_[:, 3:1],
    "numpy-integer": np.int32(1),
}

ROWS = [
    *(Row(f"index-{k}", lambda lib, x, i=i: x[i], CUBE) for k, i in INDICES.items()),
    Row("index-twice", lambda lib, x: x[:, 1:][1, :, ::3], CUBE),
    Row("index-0d", lambda lib, x: x[None], ()),
    Row("overlapping", lambda lib, x: x[1:] * x[:-1], (5,)),
    Row("iterate", lambda lib, x: sum(x), CUBE),
    Row("reshape", call("reshape", (4, -1)), CUBE),
    Row("reshape-0d", call("reshape", (1, 1)), ()),
    Row("reshape-empty", call("reshape", (3, -1)), (0, 3)),
    Row("reshape-permuted", lambda lib, x: x.permute(2, 0, 1).reshape(6, 4), CUBE),
    Row("view", lambda lib, x: x.view(-1, 2), CUBE),
    Row("view-of-slice", lambda lib, x: x[:, 1:].view(2, 8), CUBE),
    Row("contiguous", lambda lib, x: x.mT.contiguous().view(-1), CUBE),
    Row("flatten", call("flatten"), CUBE),
    Row("flatten-part", call("flatten", 0, 1), CUBE),
    Row("flatten-0d", call("flatten"), ()),
    Row("flatten-empty", call("flatten", 1), (0, 2, 3)),
    Row("permute", call("permute", (1, -1, 0)), CUBE),
    Row("transpose", call("transpose", 0, -1), CUBE),
    Row("transpose-0d", call("transpose", 0, 0), ()),
    Row("t", call("t"), (2, 3)),
    Row("t-vector", call("t"), (3,)),
    Row("squeeze", call("squeeze"), (1, 3, 1)),
    Row("squeeze-dims", call("squeeze", (1, 2)), (1, 3, 1)),
    Row("squeeze-no-dims", call("squeeze", ()), (1, 3, 1)),
    Row("unsqueeze", call("unsqueeze", -1), CUBE),
    Row("unsqueeze-0d", call("unsqueeze", 0), ()),
    Row("expand", lambda lib, x: x.expand(2, -1, 4), (3, 1)),
    Row("expand-to-nothing", lambda lib, x: x.expand(0, 3), (1, 3)),
    Row("detach", lambda lib, x: x * x.detach(), (3,), smooth=False),
]
