"""Each layer with its everyday settings: how to make it from either library's `nn`, and inputs."""

import numpy as np

ROWS, SEQUENCES, IMAGES = (5, 4), (3, 4, 9), (2, 4, 6, 8)
INDICES = [[1, 0, 4], [2, 2, 1]]


class Case:
    def __init__(self, name, inputs, *args, **kwargs):
        self.name, self.args, self.kwargs = name, args, kwargs
        self.inputs = inputs if isinstance(inputs[0], tuple) else [inputs]

    def build(self, lib):
        return getattr(lib.nn, self.name)(*self.args, **self.kwargs)

    def arrays(self, seed=0):
        """A shape stands for floats, and a list for itself."""
        rng = np.random.default_rng(seed)
        return [
            rng.normal(0.5, 3, kind) if isinstance(kind, tuple) else np.array(kind)
            for kind in self.inputs
        ]

    def __repr__(self):
        settings = [*map(str, self.args), *(f"{k}={v}" for k, v in self.kwargs.items())]
        return f"{self.name}({','.join(settings)})".replace(" ", "")


IN_PLACE = ["ReLU", "ReLU6", "LeakyReLU", "ELU", "CELU", "SELU", "SiLU", "Mish"]
PLAIN = ["GELU", "GLU", "Sigmoid", "LogSigmoid", "Tanh", "Tanhshrink", "Softsign", "Softplus"]

CASES = [
    *(Case(name, ROWS, inplace=True) for name in IN_PLACE),
    *(Case(name, ROWS) for name in (*PLAIN, "Hardshrink", "Hardswish", "PReLU")),
    *(Case(name, ROWS, dim=0) for name in ("Softmax", "Softmin", "LogSoftmax")),
    Case("LeakyReLU", ROWS, 0.2),
    Case("ELU", ROWS, 0.5),
    Case("GELU", ROWS, approximate="tanh"),
    Case("Hardtanh", ROWS, -2.0, 0.5),
    Case("Threshold", ROWS, 0.5, -1.0),
    Case("Softplus", ROWS, 2, 3),
    Case("Softshrink", ROWS, 1.0),
    Case("PReLU", IMAGES, 4, 0.125),
    Case("Linear", ROWS, 4, 3),
    Case("Bilinear", (ROWS, (5, 2)), 4, 2, 3),
    Case("Unflatten", ROWS, -1, (2, -1)),
    Case("Conv1d", SEQUENCES, 4, 6, 3, stride=2, padding=1, groups=2),
    Case("Conv1d", SEQUENCES, 4, 2, 4, padding="same", padding_mode="circular", bias=False),
    Case("Conv2d", IMAGES, 4, 3, 3, padding=(1, 2), padding_mode="reflect"),
    Case("Conv2d", IMAGES[1:], 4, 3, (2, 3), padding="same", padding_mode="replicate"),
    Case("ConvTranspose1d", SEQUENCES, 4, 2, 3, 2, 1, 1),
    Case("ConvTranspose2d", IMAGES, 4, 6, (4, 3), 2, 1, (0, 1), 2, False, (1, 2)),
    Case("MaxPool1d", SEQUENCES, 2),
    Case("MaxPool2d", IMAGES, 3, 2, 1, ceil_mode=True),
    Case("AvgPool1d", SEQUENCES, 4, 2, 1, True, False),
    Case("AvgPool2d", IMAGES, (2, 3), divisor_override=2),
    Case("AdaptiveAvgPool1d", SEQUENCES, 4),
    Case("AdaptiveAvgPool2d", IMAGES, (1, None)),
    Case("AdaptiveMaxPool1d", SEQUENCES, 1),
    Case("AdaptiveMaxPool2d", IMAGES, (4, 3)),
    Case("BatchNorm1d", ROWS, 4),
    Case("BatchNorm1d", SEQUENCES, 4, momentum=None, affine=False),
    Case("BatchNorm2d", IMAGES, 4, 0.01, 0.5),
    Case("BatchNorm2d", IMAGES, 4, track_running_stats=False),
    Case("InstanceNorm1d", SEQUENCES[1:], 4),
    Case("InstanceNorm2d", IMAGES, 4, affine=True, track_running_stats=True),
    Case("GroupNorm", IMAGES, 2, 4),
    Case("GroupNorm", SEQUENCES, 4, 4, affine=False),
    Case("LayerNorm", ROWS, 4),
    Case("LayerNorm", IMAGES, [6, 8], bias=False),
    Case("LayerNorm", ROWS, 4, elementwise_affine=False),
    Case("RMSNorm", ROWS, 4),
    Case("RMSNorm", SEQUENCES, (4, 9), 0.1, False),
    Case("Dropout", ROWS, 0.0),
    Case("Dropout1d", SEQUENCES, 1.0, inplace=True),
    Case("Dropout2d", IMAGES, 1.0),
    Case("Embedding", INDICES, 5, 3),
    Case("Embedding", INDICES, 5, 3, padding_idx=-4, max_norm=1.0),
    *(Case(f"{kind}Pad1d", SEQUENCES, (2, 1)) for kind in ("Zero", "Reflection", "Replication")),
    *(Case(f"{kind}Pad2d", IMAGES, 2) for kind in ("Zero", "Reflection", "Replication")),
    Case("ConstantPad1d", ROWS, 1, 0.5),
    Case("ConstantPad2d", IMAGES, (1, 0, -1, 2), -1.0),
    Case("Upsample", IMAGES, scale_factor=2),
    Case("Upsample", IMAGES, (7, 5), mode="bilinear", align_corners=True),
    Case("Unfold", IMAGES, 3, 1, 1, 2),
    Case("Fold", SEQUENCES, (4, 4), 2),
    Case("PixelShuffle", IMAGES, 2),
    Case("PixelUnshuffle", IMAGES, 2),
    Case("CosineSimilarity", (ROWS, ROWS), 0),
    Case("PairwiseDistance", (ROWS, ROWS), 1.0),
]
