"""The functions of `nn.functional`."""

from .row import each, rows

ROWS = [
    *each(
        "F.{}(x)",
        """celu elu gelu glu hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish
        normalize relu relu6 selu sigmoid silu softplus softshrink softsign tanh tanhshrink""",
    ),
    *each("F.{}(x_, inplace=True)", "leaky_relu relu relu6 silu"),
    *each("F.{}(x, 1)", "log_softmax softmax softmin"),
    *each("F.{}(x, y)", "cosine_similarity huber_loss l1_loss mse_loss smooth_l1_loss"),
    *each("F.{}(x, y)", "pairwise_distance"),
    *each("F.{}(x, p)", "binary_cross_entropy_with_logits poisson_nll_loss"),
    *each("F.pad(images, (2, 2, 2, 2), '{}')", "constant reflect replicate circular"),
    *each("F.interpolate(photos, scale_factor=2, mode='{}')", "nearest bilinear bicubic"),
    *each("F.interpolate(images, (37, 37), mode='{}')", "nearest bilinear area"),
    *each("F.{}_pool1d(signals, 2)", "avg max"),
    *each("F.{}_pool1d(signals, 64, 8)", "avg max"),
    *each("F.{}_pool2d(images, 2)", "avg max"),
    *each("F.{}_pool2d(images, 3, 2, 1)", "avg max"),
    *each("F.{}_pool2d(images, 28)", "avg max"),
    *each("F.{}_pool2d(photos, 2)", "avg max"),
    *each("F.{}_pool2d(planes, 2)", "avg max"),
    *each("F.{}_pool2d(planes, 15, 4)", "avg max"),
    *each("F.adaptive_{}_pool1d(signals, 100)", "avg max"),
    *each("F.adaptive_{}_pool2d(images, 1)", "avg max"),
    *each("F.adaptive_{}_pool2d(images, 7)", "avg max"),
    *each("F.adaptive_{}_pool2d(photos, 10)", "avg max"),
    *rows("""
        F.gelu(x, approximate="tanh")
        F.gelu(x64)
        F.threshold(x, 0.5, 2)
        F.prelu(images, channels)
        F.linear(a, b, bias)
        F.linear(tall, few_rows[:8])
        F.bilinear(points, other_points, forms)
        F.embedding(tokens, points)
        F.embedding(tokens, points, 0)
        F.embedding(few, tall)
        F.one_hot(labels, n)
        F.one_hot(tall_labels)
        F.conv1d(signals, filters1d, padding=1)
        F.conv2d(images, filters, padding=1)
        F.conv2d(images, filters, stride=2, dilation=2)
        F.conv2d(images, pointwise, channels)
        F.conv2d(images, depthwise, padding=1, groups=64)
        F.conv2d(images, grouped, padding=1, groups=8)
        F.conv2d(photos, stem, stride=2, padding=3)
        F.conv2d(planes, blur)
        F.conv_transpose1d(signals, spreading1d, stride=2)
        F.conv_transpose2d(images, spreading, stride=2, padding=1)
        F.interpolate(signals, scale_factor=1.5, mode="linear")
        F.interpolate(volumes, scale_factor=1.5, mode="trilinear")
        F.pixel_shuffle(images, 2)
        F.pixel_unshuffle(images, 2)
        F.unfold(images[:, :8], 3)
        F.unfold(photos, 16, stride=16)
        F.fold(patches, 56, 3)
        F.cross_entropy(x, labels)
        F.cross_entropy(tall, tall_labels)
        F.cross_entropy(images, pixel_labels)
        F.cross_entropy(x, p)
        F.cross_entropy(x, labels, row_p.detach(), label_smoothing=0.1)
        F.nll_loss(x, labels)
        F.nll_loss(tall, tall_labels)
        F.binary_cross_entropy(p, q.detach())
        F.binary_cross_entropy_with_logits(x, p.detach(), pos_weight=row_p.detach())
        F.kl_div(x, p, reduction="batchmean")
        F.mse_loss(x, y, reduction="none")
        F.gaussian_nll_loss(x, y, p)
        F.margin_ranking_loss(x, y, signs.detach())
        F.cosine_embedding_loss(x, y, row_signs.detach())
        F.triplet_margin_loss(x, y, z)
    """),
    *rows(
        """
        F.dropout(x, 0.1)
        F.dropout1d(signals, 0.1)
        F.dropout2d(images, 0.1)
        F.gumbel_softmax(tall)
        F.gumbel_softmax(tall, hard=True)
        """,
        random=True,
    ),
    *rows(
        """
        F.batch_norm(images, None, None, channel_p, channels, training=True)
        F.instance_norm(images)
        F.group_norm(images, 8, channel_p, channels)
        F.layer_norm(x, (n,), row_p, row)
        F.rms_norm(x, (n,), row_p)
        F.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        """,
        exempt=True,
    ),
]
