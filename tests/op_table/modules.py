"""Layers and losses as modules, which must hand each of their settings to their function."""

import replaygrad as rg
from layer_cases import CASES, SEQUENCES, Case
from layer_cases import ROWS as BATCH

from .losses import CLASS_WEIGHTS, SIGNS, probabilities
from .row import Row, labels, positive


def layer(case):
    """The parameters are inputs of the row, so that they get their derivatives checked too."""
    shapes = {name: tuple(p.shape) for name, p in case.build(rg).named_parameters()}

    def function(lib, *tensors):
        inputs, weights = tensors[: len(case.inputs)], tensors[len(case.inputs) :]
        module = case.build(lib)
        # A trace cannot convert a module, so its parameters and running statistics are replaced.
        for name, buffer in list(module.named_buffers()):
            setattr(module, name, buffer.to(inputs[0]) if buffer.ndim else buffer)
        for name, weight in zip(shapes, weights, strict=True):
            path, _, key = name.rpartition(".")
            owner = module.get_submodule(path)
            delattr(owner, key)
            setattr(owner, key, weight.clone())
        return module(*(x.clone() for x in inputs))

    return Row(repr(case), function, *case.inputs, *shapes.values())


def loss(name, *inputs, **settings):
    """A setting that is a list becomes a tensor with no gradient."""

    def function(lib, input, *others):
        options = {
            key: input.new_tensor(x) if isinstance(x, list) else x for key, x in settings.items()
        }
        return getattr(lib.nn, name)(**options)(input, *others)

    return Row(name, function, *inputs)


def hard_sigmoid(lib, x):
    """PyTorch has no second derivative of this layer, so it runs the definition."""
    return (x / 6 + 0.5).clamp(0, 1) if lib.__name__ == "torch" else lib.nn.Hardsigmoid()(x)


PAIR = (4, 3), (4, 3)
CLASSES = {"weight": CLASS_WEIGHTS, "ignore_index": 1}

ROWS = [
    *(layer(case) for case in CASES if "max_norm" not in case.kwargs),
    Row("Hardsigmoid", hard_sigmoid, [-4.0, -2.5, 0, 1, 3.5]),
    layer(Case("Flatten", SEQUENCES, 0, -2)),
    layer(Case("Identity", BATCH)),
    loss("CrossEntropyLoss", (5, 3), labels(3, 5), label_smoothing=0.1, **CLASSES),
    loss("NLLLoss", (5, 3), labels(3, 5), reduction="sum", **CLASSES),
    loss(
        "BCEWithLogitsLoss", (4, 3), probabilities(4, 3), weight=[1, 2, 3], pos_weight=CLASS_WEIGHTS
    ),
    loss("MSELoss", *PAIR, reduction="sum"),
    loss("L1Loss", *PAIR, reduction="none"),
    loss("HuberLoss", *PAIR, delta=0.5, reduction="none"),
    loss("SmoothL1Loss", *PAIR, beta=0.5, reduction="sum"),
    loss("KLDivLoss", *PAIR, reduction="batchmean", log_target=True),
    loss("GaussianNLLLoss", *PAIR, positive(4, 3), full=True, reduction="sum"),
    loss("PoissonNLLLoss", positive(4, 3), positive(4, 3), log_input=False, full=True, eps=0.1),
    loss("MarginRankingLoss", (4,), (4,), SIGNS, margin=0.5, reduction="none"),
    loss("CosineEmbeddingLoss", *PAIR, SIGNS, margin=-0.5, reduction="sum"),
    loss("TripletMarginLoss", *PAIR, (4, 3), margin=0.5, p=3, swap=True),
]
