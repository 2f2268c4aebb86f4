"""Views, joins, rearrangements and indexing."""

from .row import rows

ROWS = rows("""
    x.T
    x.mT
    x.t()
    x.data
    x.detach()
    lib.detach(x)
    x.view(-1)
    x.view_as(flat)
    x.reshape_as(flat)
    x.T.reshape(-1)
    x.ravel()
    images.flatten(1)
    flat.unflatten(0, (n, n))
    images.permute(0, 2, 3, 1)
    images.transpose(1, 2)
    images.movedim(1, -1)
    planes.squeeze()
    x.unsqueeze(1)
    row.expand(n, n)
    column.expand_as(x)
    row.broadcast_to((n, n))
    lib.broadcast_tensors(row, column)
    lib.meshgrid(row, row_p, indexing="ij")
    x.narrow(1, 1, n // 2)
    x.select(1, 3)
    x.diagonal()
    x.chunk(4, 1)
    x.split(n // 4)
    lib.split(x, n // 4, 1)
    wide.unbind()
    tall.unbind(1)
    list(wide)
    x.as_strided((n // 2, n // 2), (n, 2))
    flat.unfold(0, 8, 4)
    flat.unfold(0, 8, 4).sum(1)
    lib.cat([x, y])
    lib.cat([x, y], 1)
    lib.cat([tall, tall], 1)
    lib.cat([x, y.T])
    lib.stack([x, y])
    lib.stack([x, y], 2)
    lib.stack(x.unbind())
    lib.hstack([x, y])
    lib.vstack([x, y])
    lib.column_stack([flat, other_flat])
    row.repeat(n, 1)
    column.repeat(1, n)
    a.tile(2, 2)
    x.repeat_interleave(2, 0)
    x.repeat_interleave(2, 1)
    x.repeat_interleave(counts, 0)
    x.flip(0)
    x.flip(1)
    flat.flip(0)
    images.flip(2, 3)
    x.roll(3, 0)
    x.roll((3, 5), (0, 1))
    x.roll(3)
    x.tril()
    matrices.triu(1)
    x_.tril_()
    x_.triu_()
    x.diag()
    row.diag()
    tall[: n * n // 64].diag_embed()
    x.trace()
    x[5]
    x[1:-1, 1:-1]
    x[::2, ::2]
    x[..., None]
    x[order]
    x[:, order]
    x[order, labels]
    x[places, places.T]
    x[mask]
    x[row_mask]
    flat[flat_places]
    tall[few]
    tall[tall_labels]
    x_[5] = row
    x_[:, 5] = row
    x_[1:-1, 1:-1] = y[2:, 2:]
    x_[order] = y
    x_[:, order] = y
    x_[order, labels] = row
    x_[mask] = 0
    x_[mask] = y[mask]
    x_[row_mask] = 0
    tall_[few] = few_rows
    tall_[few] += few_rows
    tall_[:64] *= 2
    x.gather(1, places)
    x.gather(0, places)
    x.gather(1, labels[:, None])
    x.take_along_dim(places, 1)
    x.index_select(0, order)
    x.index_select(1, order)
    tall.index_select(0, few)
    x.masked_select(mask)
    mask.nonzero()
    lib.where(mask)
    x.scatter(1, places, y)
    x.scatter(1, labels[:, None], 1.0)
    x.scatter_add(0, places, y)
    x.index_add(0, labels, y)
    x.index_add(1, labels, y)
    x.index_copy(0, order, y)
    x.index_fill(1, labels, 1.0)
    x_.scatter_(1, labels[:, None], 1.0)
    x_.scatter_add_(1, places, y)
    tall_.index_add_(0, few, few_rows)
    tall_.index_copy_(0, few, few_rows)
    tall_.index_fill_(0, few, 1.0)
""")
