"""The functions of `nn.functional` that load on first use."""

from .row import each, rows

ROWS = [
    *each("F.{}(x_)", "celu_ elu_ hardtanh_ leaky_relu_ relu_ rrelu_ selu_"),
    *each("F.{}(x, signs.detach())", "hinge_embedding_loss soft_margin_loss"),
    *each("F.embedding_bag(tokens, points, lib.arange(0, len(tokens), 16), mode='{}')", "mean max"),
    *rows("""
        F.threshold_(x_, 0.5, 0.0)
        F.rrelu(x)
        F.upsample(photos, scale_factor=2)
        F.affine_grid(forms[:, :2, :3], (16, 1, n // 4, n // 4), False)
        F.grid_sample(planes, lib.stack([p, q], -1)[None], align_corners=False)
        F.lp_pool1d(signals, 2, 2)
        F.lp_pool2d(images, 2, 2)
        F.max_unpool1d(*F.max_pool1d(signals, 2, return_indices=True), 2)
        F.max_unpool2d(*F.max_pool2d(images, 2, return_indices=True), 2)
        F.local_response_norm(images, 5)
        F.channel_shuffle(images, 4)
        F.pdist(points)
        F.multilabel_soft_margin_loss(x, p)
        F.multi_margin_loss(x, labels)
        F.multilabel_margin_loss(tall, (tall_labels[:, None] - lib.arange(8)).clamp(min=-1))
        F.triplet_margin_with_distance_loss(x, y, z)
        F.ctc_loss(forms.log_softmax(2), counts[:64, None] + 1, [16] * 64, [1] * 64)
    """),
    *rows(
        "F.alpha_dropout(x, 0.1, True)\nF.feature_alpha_dropout(x[..., None], 0.1, True)",
        random=True,
    ),
]
