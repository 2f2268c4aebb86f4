"""The composed rows that the bound on the ratio leaves out, by the reason that each is slow.

PyTorch has one kernel for each. Every row here has been measured at 1.8 times its time or more.
"""

REASONS = {
    "long polynomials, with every branch computed": """
        lib.erfc(x)
        lib.i0(x)
        p.lgamma()
        (p + 1).mvlgamma(2)
        p.erfinv()
    """,
    "arithmetic in the place of operations on bits": """
        lib.copysign(p, y)
        lib.hypot(p, y)
        x.ldexp(y)
        x.frexp()[0]
        x.nextafter(y)
        i.bitwise_left_shift(j % 8)
        i.bitwise_right_shift(j % 8)
        i.bitwise_right_shift(3)
    """,
    "a pass over the tensor for each step of a scan or a loop": """
        x.cummax(1)
        x.cummin(1)
        x.logcumsumexp(1)
        i.gcd(j)
        i.lcm(j)
        lib.poisson(p * 20)
        F.ctc_loss(forms.log_softmax(2), counts[:64, None] + 1, [16] * 64, [1] * 64)
    """,
    "a sort in the place of a selection": """
        lib.nanmedian(x)
        x.scatter_reduce(1, places // 2, y, 'amax')
        x.scatter_reduce(1, places // 2, y, 'prod')
        x.index_reduce(0, labels, y, 'amax')
        F.embedding_bag(tokens, points, lib.arange(0, len(tokens), 16), mode='max')
    """,
    "positions that are listed in NumPy or Python": """
        i.unique_consecutive()
        lib.combinations(row)
        lib.tril_indices(n, n)
        lib.triu_indices(n, n)
    """,
    "temporaries as large as the result, or larger": """
        points[:8].kron(other_points)
        x.addr(row, row_p)
        x.masked_scatter(mask, y)
        x.histc(64, -4, 4)
        lib.gradient(x)
        lib.block_diag(a, b)
        F.embedding_bag(tokens, points, lib.arange(0, len(tokens), 16), mode='mean')
        F.grid_sample(planes, lib.stack([p, q], -1)[None], align_corners=False)
        F.pdist(points)
        F.multilabel_margin_loss(tall, (tall_labels[:, None] - lib.arange(8)).clamp(min=-1))
    """,
}
CODES = {line.strip() for lines in REASONS.values() for line in lines.strip().splitlines()}
