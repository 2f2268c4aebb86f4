"""Programs of the function transforms, each written once for `replaygrad` and for `torch`.

A program takes the library and gives a function and its arguments. All are float64 and seeded.
"""

import copy

import numpy as np

PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def normal(lib, *shape, seed=0):
    return lib.tensor(np.random.default_rng([seed, *shape]).standard_normal(shape))


def seeded(lib, module, seed=0):
    module = module.double()
    with lib.no_grad():
        for place, parameter in enumerate(module.parameters()):
            parameter.copy_(normal(lib, *parameter.shape, seed=seed * 100 + place) / 2)
    return module


def mlp(lib, *sizes, seed=0):
    layers = [lib.nn.Linear(*sizes[:2]), lib.nn.Tanh(), lib.nn.Linear(*sizes[1:])]
    return seeded(lib, lib.nn.Sequential(*layers), seed)


def detached(module):
    return {name: parameter.detach() for name, parameter in module.named_parameters()}


def weight_gradients(lib, loss, module):
    return lib.autograd.grad(loss, list(module.parameters()), materialize_grads=True)


@program
def dims_nest_as_the_trees_do(lib):
    def function(pair, scale, power):
        return {
            "sum": (pair["a"] * pair["b"]).sum(),
            "rest": (pair["a"] ** power * scale, pair["b"]),
        }

    dims = ({"a": -1, "b": None}, 0), {"sum": 0, "rest": (1, None)}
    mapped = lib.func.vmap(function, *dims)
    arguments = normal(lib, 2, 3, 5), normal(lib, 3), normal(lib, 5)
    return lambda a, b, scale: mapped({"a": a, "b": b}, scale, power=2), arguments


@program
def nested_maps_make_a_kernel_matrix(lib):
    def kernel(x, y):
        return (-(x - y).square().sum()).exp() + x @ y

    def function(x, y):
        rows = lib.func.vmap(lib.func.vmap(kernel, (None, 0)), (0, None), chunk_size=3)
        return rows(x, y), lib.func.grad(lambda x: rows(x, y).sin().sum())(x)

    return function, (normal(lib, 4, 3), normal(lib, 5, 3))


@program
def an_inner_map_closes_over_an_outer_example(lib):
    def function(x, y):
        return lib.vmap(lambda row: lib.vmap(lambda v: (row * v).cumsum(0), out_dims=1)(y))(x)

    return function, (normal(lib, 4, 3), normal(lib, 2, 3))


@program
def each_example_picks_its_own_row(lib):
    def function(table, index):
        return lib.vmap(lambda rows, i: table[i] * rows.gather(0, i[None])[0])(table.T, index)

    return function, (normal(lib, 4, 3), lib.tensor([3, 0, 1]))


def per_sample(lib, model, x, y):
    def loss(parameters, x, y):
        logits = lib.func.functional_call(model, parameters, (x.unsqueeze(0),))
        return lib.nn.functional.cross_entropy(logits, y.unsqueeze(0))

    gradients = lib.func.vmap(lib.func.grad_and_value(loss), (None, 0, 0))
    return lambda x, y: gradients(detached(model), x, y), (x, y)


@program
def per_sample_gradients_of_a_cnn(lib):
    nn = lib.nn
    layers = nn.Conv2d(2, 4, 3), nn.GroupNorm(2, 4), nn.ReLU(), nn.MaxPool2d(2)
    rest = nn.Conv2d(4, 4, 2, groups=2), nn.Flatten(), nn.Linear(16, 3)
    model = seeded(lib, nn.Sequential(*layers, *rest))
    return per_sample(lib, model, normal(lib, 5, 2, 8, 8), lib.tensor([0, 2, 1, 1, 0]))


@program
def per_sample_gradients_of_a_language_model_with_tied_weights(lib):
    class Model(lib.nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.norm = lib.nn.Embedding(6, 4), lib.nn.LayerNorm(4)
            self.head = lib.nn.Linear(4, 6, bias=False)
            self.head.weight = self.table.weight

        def forward(self, tokens):
            x = self.norm(self.table(tokens))
            weights = (x @ x.mT).softmax(-1)
            return self.head((weights @ x).mean(1))

    tokens = lib.tensor([[0, 1, 1], [5, 2, 3], [4, 4, 4]])
    return per_sample(lib, seeded(lib, Model()), tokens, lib.tensor([1, 0, 5]))


@program
def an_ensemble_with_batch_norm_updates_its_stacked_buffers(lib):
    def made(seed):
        layers = (
            lib.nn.Conv2d(1, 2, 2),
            lib.nn.BatchNorm2d(2),
            lib.nn.Flatten(),
            lib.nn.Linear(8, 2),
        )
        return seeded(lib, lib.nn.Sequential(*layers), seed)

    models = [made(seed) for seed in range(3)]
    parameters, buffers = lib.func.stack_module_state(models)
    skeleton = copy.deepcopy(models[0]).to("meta")

    def predict(parameters, buffers, x):
        return lib.func.functional_call(skeleton, (parameters, buffers), (x,))

    def function(x):
        outputs = lib.vmap(predict, (0, 0, None))(parameters, buffers, x)
        grads = lib.autograd.grad(outputs.square().sum(), list(parameters.values()))
        return outputs, grads, {name: buffer.clone() for name, buffer in buffers.items()}

    return function, (normal(lib, 4, 1, 3, 3),)


@program
def a_residual_of_second_derivatives_trains_the_weights(lib):
    model = mlp(lib, 2, 5, 1)

    def function(points):
        def field(point):
            return model(point)[0]

        slopes = lib.vmap(lib.func.jacfwd(field))(points)
        curvatures = lib.vmap(lib.func.hessian(field))(points)
        residual = slopes[:, 0] * lib.vmap(field)(points) - curvatures[:, 1, 1]
        return residual, weight_gradients(lib, residual.square().mean(), model)

    return function, (normal(lib, 6, 2),)


@program
def meta_learning_differentiates_through_each_tasks_step(lib):
    model = mlp(lib, 2, 4, 1)

    def error(parameters, x):
        return (lib.func.functional_call(model, parameters, x) - x[:, :1].sin()).square().mean()

    def after_a_step(x):
        parameters = dict(model.named_parameters())
        grads = lib.func.grad(error)(parameters, x)
        return error({name: value - 0.1 * grads[name] for name, value in parameters.items()}, -x)

    return lambda x: weight_gradients(lib, lib.vmap(after_a_step)(x).sum(), model), (
        normal(lib, 3, 5, 2),
    )


@program
def jacobians_nest_by_result_and_then_by_argument(lib):
    def function(x, pair):
        return (x.sin() @ pair["w"], {"b": (pair["b"] * x.sum()).exp()}), x + 1

    def both(x, w, b):
        arguments = x, {"w": w, "b": b}
        return (
            lib.func.jacrev(function, (0, 1), has_aux=True)(*arguments),
            lib.func.jacrev(function, 1, has_aux=True, chunk_size=4)(*arguments),
            lib.func.jacfwd(function, (1, 0), has_aux=True)(*arguments),
        )

    return both, (normal(lib, 2, 3), normal(lib, 3, 4), normal(lib) / 4)


@program
def a_jacobian_passes_through_a_map(lib):
    def function(x, w):
        rows = lib.vmap(lambda row, w: (w @ row).tanh(), (0, None))
        return lib.func.jacrev(rows, (0, 1))(x, w), lib.func.hessian(rows, 1)(x, w)

    return function, (normal(lib, 3, 2), normal(lib, 4, 2))


@program
def an_inner_derivative_is_not_confused_with_an_outer(lib):
    def function(x):
        grad, jvp, one = lib.func.grad, lib.func.jvp, lib.ones_like(x)
        reverse = grad(lambda x: x * grad(lambda y: x * y**2 + y)(x))(x)
        forward = jvp(lambda x: x * jvp(lambda y: x * y**2 + y, (x,), (one,))[1], (x,), (one,))
        return reverse, forward, grad(grad(grad(lib.sin)))(x), grad(lambda y: x * 2)(x)

    return function, (normal(lib),)


@program
def products_with_vectors(lib):
    def function(x, y, v):
        def pair(x, y):
            return (x * y).cumsum(0), {"norm": x.norm()}

        value, pull = lib.func.vjp(pair, x, y)
        pulled = lib.vmap(pull)((lib.stack([v, x]), {"norm": y[:2]}))
        return value, pulled, lib.func.jvp(pair, (x, y), (v, x))

    return function, tuple(normal(lib, 3, seed=seed) for seed in range(3))


@program
def gradients_have_a_history_only_if_something_outside_needs_one(lib):
    weight = normal(lib, 3).requires_grad_()

    def function(x):
        def loss(x, weight):
            with lib.no_grad():
                constant = x * 2
            return (x * weight * constant).sin().sum()

        tracked = lib.func.grad(loss)(x, weight)
        results = [tracked, lib.func.grad(loss)(x, weight.detach()), lib.func.hessian(lib.sum)(x)]
        with lib.no_grad():
            results.append(lib.func.grad(loss)(x, weight))
        flags = [result.requires_grad for result in results]
        return [result.detach() for result in results], flags, lib.autograd.grad(tracked[0], weight)

    return function, (normal(lib, 3, seed=1),)


@program
def a_custom_gradient_holds_inside_and_around_a_map(lib):
    class Rounded(lib.autograd.Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(x, scale):
            return (x * scale).round()

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)

        @staticmethod
        def backward(ctx, grad):
            x, scale = ctx.saved_tensors
            return grad * scale, (grad * x).sum()

    def function(x, scale):
        def loss(x, scale):
            return Rounded.apply(x, scale).square().sum()

        inside = lib.vmap(lib.func.grad(loss, (0, 1)), (0, None))(x, scale)
        around = lib.func.grad(lambda *both: lib.vmap(loss, (0, None))(*both).sum(), (0, 1))
        return inside, around(x, scale)

    return function, (normal(lib, 4, 3) * 3, normal(lib) + 2)


@program
def forward_mode_calls_a_jvp_method_and_no_hook(lib):
    class Reversed(lib.autograd.Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(x, scale):
            return x.sin() * scale

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_forward(inputs[0])
            ctx.scale = inputs[1]

        @staticmethod
        def backward(ctx, grad):
            return -grad.relu(), None

        @staticmethod
        def jvp(ctx, tangent, _):
            return tangent * ctx.saved_tensors[0].cos() * ctx.scale

    def inner(x):
        y = x * x
        if y.requires_grad:
            y.register_hook(lambda grad: -grad)
        return Reversed.apply(y, 2.0)

    return lambda x: lib.vmap(lib.func.jacfwd(inner))(x), (normal(lib, 2, 3),)


@program
def a_shared_aux_needs_no_dimension(lib):
    slope = lib.func.grad(lambda w, x: ((w * x).sin().sum(), w.sum()), has_aux=True)
    return lib.vmap(slope, (None, 0), (0, None)), (normal(lib, 2), normal(lib, 3, 2))


@program
def the_functional_api(lib):
    functional = lib.autograd.functional

    def pair(x, y):
        return (x * y).sin(), x.sum() * y

    def scalar(x, y):
        return (x * y.exp()).square().sum()

    def function(x, y):
        both, vectors = (x, y), (y, x)
        return (
            functional.jacobian(pair, both),
            functional.jacobian(lib.tanh, x, vectorize=True),
            functional.jacobian(pair, both, vectorize=True, strategy="forward-mode"),
            functional.hessian(scalar, both),
            functional.hessian(lambda x: scalar(x, y), x, vectorize=True),
            functional.vjp(scalar, both),
            [getattr(functional, name)(pair, both, vectors) for name in ("vjp", "jvp")],
            [getattr(functional, name)(scalar, both, vectors) for name in ("vhp", "hvp")],
        )

    return function, (normal(lib, 3), normal(lib, 3, seed=1))


@program
def a_jacobian_with_a_graph_trains_the_weights(lib):
    model = mlp(lib, 3, 4, 2)

    def function(x):
        jacobian = lib.autograd.functional.jacobian(model, x, create_graph=True)
        is_tracked = lib.autograd.functional.jacobian(model, x).requires_grad
        leaf = x.detach().requires_grad_()
        rows = lib.autograd.grad(model(leaf), leaf, lib.eye(2).double(), is_grads_batched=True)
        return weight_gradients(lib, jacobian.square().sum(), model), is_tracked, rows

    return function, (normal(lib, 3),)


def plain(tree):
    """The tree with arrays for tensors, and lists for sequences."""
    if isinstance(tree, dict):
        return {key: plain(part) for key, part in tree.items()}
    if isinstance(tree, list | tuple):
        return [plain(part) for part in tree]
    return tree.detach().numpy() if hasattr(tree, "numpy") else tree


def assert_same(found, expected, tolerance=1e-10):
    assert type(found) is type(expected)
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        found, expected = [found[key] for key in expected], list(expected.values())
    if isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, tolerance)
    else:
        found, expected = np.asarray(found), np.asarray(expected)
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(found, expected, tolerance, tolerance)


def two_calls(lib, name, compile=None):
    """The results for the program's arguments, and then for others."""
    function, arguments = PROGRAMS[name](lib)
    function = compile(function) if compile else function
    others = [x * 0.5 if x.is_floating_point() else x.flip(0) for x in arguments]
    results = [plain(function(*each)) for each in (arguments, others)]
    assert not compile or function.stats().traces == 1
    return results
