"""Normalisation, distances and embeddings."""

from .row import Row, functional, labels, positive


def norm(name, *settings, **options):
    """For a function that takes its input, then `settings`, then its parameters."""

    def function(lib, x, *parameters):
        return getattr(lib.nn.functional, name)(x, *settings, *parameters, **options)

    return function


def running(name, result, **options):
    """Normalises with running statistics, and gives the output, the mean or the variance."""

    def function(lib, x, *parameters):
        mean = x.new_tensor([0.5, -1, 2])
        variance = x.new_tensor([1, 0.25, 3])
        output = getattr(lib.nn.functional, name)(x, mean, variance, *parameters, **options)
        return {"output": output, "mean": mean, "variance": variance}[result]

    return function


def renormed_table(lib, indices, weight):
    table = weight.detach().clone()
    rows = lib.nn.functional.embedding(indices, table, max_norm=1.5, norm_type=1)
    return lib.cat([rows, table])


train = norm("batch_norm", None, None, training=True)

ROWS = [
    Row("batch-rows", train, (5, 3), (3,), (3,)),
    Row("batch-sequences", train, (1, 3, 4), (3,), (3,)),
    Row("batch-images", train, (2, 3, 4, 5), (3,), (3,)),
    Row("batch-plain", lambda lib, x: train(lib, x.permute(0, 3, 1, 2)), (2, 4, 5, 3)),
    Row("batch-eval", running("batch_norm", "output"), (2, 3, 4), (3,), (3,)),
    Row("batch-eval-one-row", running("batch_norm", "output", eps=0.1), (1, 3)),
    *(
        Row(f"{kind}-{result}", running(f"{kind}_norm", result, momentum=0.3, **mode), (4, 3, 5))
        for kind, mode in (("batch", {"training": True}), ("instance", {}))
        for result in ("output", "mean", "variance")
    ),
    Row("instance-images", norm("instance_norm", None, None), (2, 3, 4, 5), (3,), (3,)),
    Row("group", norm("group_norm", 2), (2, 6, 3, 2), (6,), (6,)),
    Row("group-rows", norm("group_norm", 1, eps=0.1), (3, 4)),
    Row("group-strided", lambda lib, x: norm("group_norm", 4)(lib, x.mT), (2, 5, 4)),
    Row("layer", norm("layer_norm", (7,)), (2, 3, 7), (7,), (7,)),
    Row("layer-two-dims", norm("layer_norm", (3, 4), eps=0.1), (2, 3, 4), (3, 4)),
    Row("layer-vector", norm("layer_norm", (5,)), (5,)),
    Row("layer-no-rows", norm("layer_norm", (5,)), (0, 5)),
    Row("layer-strided", lambda lib, x: norm("layer_norm", (4,))(lib, x.T), (4, 3)),
    Row("rms", norm("rms_norm", (7,)), (2, 3, 7), (7,)),
    Row("rms-two-dims", norm("rms_norm", (3, 4), eps=0.1), (2, 3, 4)),
    Row("normalize", functional("normalize"), (3, 4, 2)),
    Row("normalize-l1", functional("normalize", p=1, dim=-1), (3, 4)),
    Row("normalize-short", functional("normalize", dim=0, eps=9.0), positive(3)),
    Row("cosine", functional("cosine_similarity"), (3, 4), (3, 4)),
    Row("cosine-broadcast", functional("cosine_similarity", dim=-1), (3, 1, 4), (2, 4)),
    Row("cosine-along-broadcast", functional("cosine_similarity"), (3, 1), (3, 4)),
    Row("pairwise", functional("pairwise_distance"), (3, 4), (4,)),
    Row("pairwise-l3", functional("pairwise_distance", p=3, keepdim=True), (3, 4), (3, 4)),
    Row("embedding", functional("embedding"), labels(4, 3, 5), (4, 19)),
    Row("embedding-0d", functional("embedding"), labels(4), (4, 3)),
    Row(
        "embedding-empty",
        lambda lib, i, w: lib.nn.functional.embedding(i, w.detach()),
        labels(4, 0, 2),
        (4, 3),
    ),
    Row(
        "embedding-strided",
        lambda lib, i, w: lib.nn.functional.embedding(i.T, w.T),
        labels(4, 2, 3),
        (5, 4),
    ),
    Row(
        "embedding-padding",
        functional("embedding", padding_idx=-1),
        [3, 0, 3, 1],
        (4, 3),
        smooth=False,
    ),
    Row("embedding-max-norm", renormed_table, labels(6, 5), (6, 3)),
    Row("one_hot", functional("one_hot", num_classes=5), labels(5, 2, 3)),
    Row("one_hot-0d", functional("one_hot", num_classes=3), labels(3)),
    Row("dropout-eval", functional("dropout", training=False), (2, 3)),
    Row("dropout-all", functional("dropout", p=1.0), (2, 3)),
]
