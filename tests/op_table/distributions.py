"""What distributions compute, apart from their draws."""

import numpy as np

from .losses import probabilities
from .row import Row, labels, positive


def normal(lib, loc, scale):
    return lib.distributions.Normal(loc, scale)


def diagonal(lib, loc, scale):
    return lib.distributions.Independent(normal(lib, loc, scale), 1)


def uniform(lib, below, above):
    return lib.distributions.Uniform(-below, above)


def given(name, keyword):
    return lambda lib, x: getattr(lib.distributions, name)(**{keyword: x})


def rows(name, make, inputs, value, properties):
    """`value` has no gradient, as it may have to be a whole number."""

    def log_prob(lib, *tensors):
        return make(lib, *tensors).log_prob(tensors[0].new_tensor(value))

    def divergence(lib, *tensors):
        p, q = make(lib, *tensors[: len(inputs)]), make(lib, *tensors[len(inputs) :])
        return lib.distributions.kl_divergence(p, q)

    def read(key):
        return Row(f"{name}-{key}", lambda lib, *xs: getattr(make(lib, *xs), key), *inputs)

    return [
        Row(f"{name}-log_prob", log_prob, *inputs),
        Row(f"{name}-entropy", lambda lib, *xs: make(lib, *xs).entropy(), *inputs),
        *([] if make is uniform else [Row(f"{name}-kl", divergence, *inputs, *inputs)]),
        *map(read, properties.split()),
    ]


def masked(lib, logits):
    return lib.distributions.Categorical(logits=logits + logits.new_tensor([0, -np.inf, 0]))


def nested_uniforms(lib, below, above):
    return lib.distributions.kl_divergence(uniform(lib, below, above), uniform(lib, 2 * below, 3))


POINTS = [[[0.25, -0.375, 0.125]], [[0.0, 0.25, -0.25]]]
CLASSES, BITS = [[0, 2], [2, 2], [2, 0]], [[0, 1, 1]]

ROWS = [
    *rows("Normal", normal, [(2, 3), positive(3)], POINTS, "mean mode stddev variance"),
    *rows("Normal-0d", normal, [(), positive()], 0.5, ""),
    *rows("Normal-empty", normal, [(0, 3), positive(3)], 0.5, ""),
    *rows("Independent", diagonal, [(2, 3), positive(3)], POINTS, "mean stddev"),
    *rows("Uniform", uniform, [positive(2, 3), positive(3)], POINTS, "mean stddev"),
    *rows("Categorical-logits", given("Categorical", "logits"), [(2, 3)], CLASSES, "probs mode"),
    *rows("Categorical-probs", given("Categorical", "probs"), [positive(2, 3)], CLASSES, "logits"),
    *rows("Categorical-single", given("Categorical", "logits"), [(3,)], CLASSES, "logits"),
    *rows("Bernoulli-logits", given("Bernoulli", "logits"), [(2, 3)], BITS, "probs variance"),
    *rows(
        "Bernoulli-probs", given("Bernoulli", "probs"), [probabilities(2, 3)], BITS, "logits mean"
    ),
    Row("Normal-cdf", lambda lib, a, b, x: normal(lib, a, b).cdf(x), (3,), positive(3), (2, 3)),
    Row("Normal-number", lambda lib, a, x: normal(lib, a.T, 1 / 3).log_prob(x), (3, 2), (2, 3)),
    Row("Uniform-kl", nested_uniforms, positive(3), positive(3)),
    Row("Categorical-masked", lambda lib, x, y: masked(lib, x).log_prob(2 * y), (3,), labels(2, 4)),
]
