"""Random programs of views, in-place writes, layers, hooks and custom functions.

A program is a list of steps, which either library can run. Each takes tensors that the program
holds, and may give one more.
"""

import functools

import numpy as np

SIDE = 4


@functools.cache
def functions(lib):
    class Cube(lib.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.contiguous() ** 3 / 8

        @staticmethod
        def backward(ctx, grad):
            return grad * 3 * ctx.saved_tensors[0] ** 2 / 8

    class Tanh(lib.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            result = x.contiguous().tanh()
            ctx.save_for_backward(result)
            return result

        @staticmethod
        def backward(ctx, grad):
            return grad * (1 - ctx.saved_tensors[0] ** 2)

    class Recompute(lib.autograd.Function):
        """It computes from its closure, and differentiates with respect to what it saved."""

        @staticmethod
        def forward(ctx, x, compute):
            ctx.save_for_backward(x)
            ctx.compute = compute
            return compute()

        @staticmethod
        def backward(ctx, grad):
            with lib.enable_grad():
                result = ctx.compute()
            return *lib.autograd.grad(result, ctx.saved_tensors, grad), None

    class Halve(lib.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x.mul_(0.5))
            return x

        @staticmethod
        def backward(ctx, grad):
            return grad * 0.5

    return Cube, Tanh, Recompute, Halve


def like(a, b):
    """`b` if it has the shape of `a`, and else a number that depends on it."""
    return b if a.shape == b.shape else b.mean()


def untracked(write):
    def step(lib, a, b, n):
        with lib.no_grad():
            write(a, b)

    return step


def recomputed(lib, a, b, n):
    # The inner pass would run the hooks of `a`, which is another tensor's business.
    own = a * 1
    return functions(lib)[2].apply(own, lambda: own.contiguous().sin())


def renewed(a):
    """PyTorch takes a view for a leaf, or crashes, until it is asked for the `grad_fn` that a write
    into its base gave it."""
    getattr(a, "grad_fn", None)
    return a


def hook(lib, a, b, n):
    renewed(a).register_hook(lambda grad: None if grad is None else grad * (n + 2))


def rows(lib, a, n):
    return lib.tensor([n % len(a), (n + 1) % len(a)][: len(a)])


def image(a):
    return a.reshape(1, 2, -1).contiguous()


VIEWS = {
    "row": lambda lib, a, b, n: a[n % len(a)],
    "tail": lambda lib, a, b, n: a[..., 1:],
    "every other": lambda lib, a, b, n: a[::2],
    "all": lambda lib, a, b, n: a[...],
    "column": lambda lib, a, b, n: a[..., n % a.shape[-1]],
    "transpose": lambda lib, a, b, n: a.transpose(0, -1),
    "flat": lambda lib, a, b, n: a.reshape(-1),
    "pairs": lambda lib, a, b, n: a.view(2, -1),
    "unsqueeze": lambda lib, a, b, n: a.unsqueeze(n % 2),
    "expand": lambda lib, a, b, n: a.expand(2, *a.shape),
    "diagonal": lambda lib, a, b, n: a.diagonal(n % 3 - 1, 0, -1),
    "windows": lambda lib, a, b, n: a.unfold(0, 2, 2),
    "contiguous": lambda lib, a, b, n: a.contiguous(),
    "detach": lambda lib, a, b, n: a.detach(),
    "data": lambda lib, a, b, n: a.data,
}
# PyTorch's result has the strides of its input, and ours is row-major.
RESULTS = {
    "sum": lambda lib, a, b, n: (a + like(a, b)).contiguous(),
    "product": lambda lib, a, b, n: (a * like(a, b) / 2).contiguous(),
    "sin": lambda lib, a, b, n: a.sin().contiguous(),
    "tanh": lambda lib, a, b, n: a.contiguous().tanh(),
    "clone": lambda lib, a, b, n: a.clone().contiguous(),
    "take": lambda lib, a, b, n: a[rows(lib, a, n)].contiguous(),
    "take two": lambda lib, a, b, n: a[rows(lib, a, n), ..., rows(lib, a, 0)].contiguous(),
    "embedding": lambda lib, a, b, n: lib.nn.functional.embedding(rows(lib, a, n)[None], a),
    "pad": lambda lib, a, b, n: lib.nn.functional.pad(image(a), (1, 1), "replicate"),
    "cube": lambda lib, a, b, n: functions(lib)[0].apply(a),
    "custom tanh": lambda lib, a, b, n: functions(lib)[1].apply(a),
    "recompute": recomputed,
}
WRITES = {
    "scale": lambda lib, a, b, n: a.mul_(0.5),
    "add": lambda lib, a, b, n: a.add_(like(a, b) * 0.5),
    "multiply": lambda lib, a, b, n: a.mul_(like(a, b).sin()),
    "copy": lambda lib, a, b, n: a.copy_(like(a, b) * 1),
    "zero": lambda lib, a, b, n: a.zero_(),
    "set row": lambda lib, a, b, n: a.__setitem__(n % len(a), like(a[0], b) * 1),
    "set rows": lambda lib, a, b, n: a.__setitem__(rows(lib, a, n), b.mean()),
    "set two": lambda lib, a, b, n: a.__setitem__((rows(lib, a, n), ..., rows(lib, a, 0)), b.sum()),
    "index add": lambda lib, a, b, n: a.index_add_(0, rows(lib, a, n), a[:2] * b.mean()),
    "custom halve": lambda lib, a, b, n: functions(lib)[3].apply(a),
    "no grad": untracked(lambda a, b: a.add_(0.25)),
    "detached": lambda lib, a, b, n: a.detach().mul_(0.75),
    "through data": lambda lib, a, b, n: a.data.add_(0.125),
    "row of data": lambda lib, a, b, n: a.data.__setitem__(0, 1.0),
}
WATCHES = {"hook": hook, "retain": lambda lib, a, b, n: renewed(a).retain_grad()}
STEPS = VIEWS | RESULTS | WRITES | WATCHES


def inputs(lib, seed):
    """Two leaves, and a tensor that does not require grad."""
    arrays = np.random.default_rng(seed).standard_normal((3, SIDE, SIDE))
    return [lib.tensor(array, requires_grad=place < 2) for place, array in enumerate(arrays)]


def run(lib, program, tensors):
    """Returns `tensors`, and then each tensor that the program makes."""
    tensors = list(tensors)
    for name, first, second, number in program:
        result = STEPS[name](lib, tensors[first], tensors[second], number)
        if name in VIEWS or name in RESULTS:
            tensors.append(result)
    return tensors


def observe(lib, tensors):
    """Every tensor's value, the gradient of a loss with respect to each, and then each `grad`."""
    found = {f"value {place}": tensor.detach().clone() for place, tensor in enumerate(tensors)}
    tracked = {place: tensor for place, tensor in enumerate(tensors) if tensor.requires_grad}
    loss = sum((tensor * 1).sin().sum() * (place + 1) for place, tensor in tracked.items())
    grads = lib.autograd.grad(loss, list(tracked.values()), retain_graph=True)
    found |= {f"gradient {place}": grad for place, grad in zip(tracked, grads, strict=True)}
    loss.backward()
    for place, tensor in tracked.items():
        if (tensor.is_leaf or tensor.retains_grad) and tensor.grad is not None:
            found[f"grad {place}"] = tensor.grad
    return found


def generate(lib, seed):
    """A program that `lib` can run and differentiate. A step that would spoil that is left out."""
    rng, program, count = np.random.default_rng(seed), [], 3
    for _ in range(rng.integers(6, 24)):
        family = [VIEWS, RESULTS, WRITES, WATCHES][rng.choice(4, p=[0.35, 0.25, 0.3, 0.1])]
        name = list(family)[rng.integers(len(family))]
        # Later tensors are chosen more often, which gives views of views.
        first = max(rng.integers(count, size=2).tolist())
        step = name, first, int(rng.integers(count)), int(rng.integers(SIDE))
        # We refuse a write into any part of an expanded tensor, and PyTorch only into some.
        if family is WRITES and first in expanded(program):
            continue
        try:
            tensors = run(lib, [*program, step], inputs(lib, seed))
            observe(lib, tensors)
        except (RuntimeError, IndexError, TypeError, ValueError, ZeroDivisionError):
            continue
        if tensors[-1].numel():
            program, count = [*program, step], len(tensors)
    return program


def expanded(program):
    """The places of the tensors that are expanded, or are views of one that is."""
    places = set()
    makers = [step for step in program if step[0] in VIEWS or step[0] in RESULTS]
    for place, (name, first, _, _) in enumerate(makers, 3):
        if name == "expand" or (name in VIEWS and first in places):
            places.add(place)
    return places
