"""Random programs give the same values, gradients and writes, compiled and eager."""

import numpy as np
import pytest

import replaygrad as rg


def with_row(a, b):
    result = a.clone()
    result[1] = b[2]
    result[:, ::2] *= 0.5
    return result


# Each takes two square matrices and gives a third.
OPS = [
    lambda a, b: a + b,
    lambda a, b: a * b.T,
    lambda a, b: a - b[0],
    lambda a, b: a / (b.square() + 1),
    lambda a, b: a @ b / 4,
    lambda a, b: (a.T @ b.T + b[1]).relu() / 4,
    lambda a, b: rg.nn.functional.linear(a, b, b[0]).tanh(),
    lambda a, b: rg.nn.functional.conv2d(a[None, None], b[None, None, :3, :3], padding=1)[0, 0],
    lambda a, b: a.sigmoid() * 1 + 0,
    lambda a, b: a.softmax(0) + b.log_softmax(1),
    lambda a, b: a.sum(0) * b.mean(1, keepdim=True),
    lambda a, b: a - b.amax(),
    lambda a, b: rg.where(a > 0.123, a, b.sin()),
    lambda a, b: a.T.reshape(-1).view(a.shape),
    lambda a, b: a[:, 1:2].expand(a.shape),
    lambda a, b: a.detach() * b,
    lambda a, b: a * (rg.rand(a.shape) < 0.5),
    lambda a, b: (a + 1).mul_(0.5).clamp_(-1, 1),
    with_row,
]


def run(seed, wrap):
    generator = np.random.default_rng(seed)
    size = generator.choice([3, 5, 17])
    program = [
        (OPS[generator.integers(len(OPS))], *generator.integers(place + 3, size=2).tolist())
        for place in range(generator.integers(2, 12))
    ]
    weight = rg.tensor(generator.standard_normal((size, size)), requires_grad=True)
    state = rg.tensor(generator.standard_normal((size, size)))

    @wrap
    def step(x):
        values = [x, weight, state]
        for op, left, right in program:
            values.append(op(values[left], values[right]))
        sum(value.sin().mean() for value in values[1:]).backward()
        results = [value.detach().clone() for value in values[-2:]]
        state.copy_(results[-1].tanh())
        weight.data.sub_(0.1 * weight.grad)
        return results

    rg.manual_seed(seed)
    seen = []
    for _ in range(3):
        results = step(rg.tensor(generator.standard_normal((size, size))))
        seen += [tensor.numpy() for tensor in (*results, state, weight, weight.grad)]
    return seen


@pytest.mark.parametrize("seed", range(150))
def test_compiled_equals_eager(seed):
    np.testing.assert_allclose(run(seed, rg.compile), run(seed, lambda f: f), rtol=1e-9, atol=1e-11)
