"""What the op table does not show of linear algebra: named results, failures and parametrized
weights, by ourselves and through `replaygrad.torch`."""

import numpy as np
import pytest
import torch
from bridge_pairs import agree, assert_close

import replaygrad as rg
import replaygrad.torch as rt

A = np.array([[2.0, 0.5, 0.1], [0.5, 3, -0.3], [0.1, -0.3, 1]])
NAMED = {
    **{
        name: lambda lib, a, name=name: getattr(lib.linalg, name)(a)
        for name in ("cholesky_ex", "eigh", "inv_ex", "qr", "slogdet", "svd")
    },
    **{
        driver: lambda lib, a, driver=driver: lib.linalg.lstsq(a[:, :2], a[0], driver=driver)
        for driver in ("gels", "gelsy", "gelsd", "gelss")
    },
    "qr-r": lambda lib, a: lib.linalg.qr(a, "r"),
    "solve_ex": lambda lib, a: lib.linalg.solve_ex(a, a[0]),
    "older slogdet": lambda lib, a: a.slogdet(),
    "older svd": lambda lib, a: lib.svd(a[:2]),
    "older svd of values": lambda lib, a: a[:2].svd(compute_uv=False),
    "triangular_solve": lambda lib, a: lib.triangular_solve(a.expand(2, 3, 3), a, False, True),
}


@pytest.mark.filterwarnings("ignore:torch.triangular_solve is deprecated")
@pytest.mark.parametrize("name", NAMED)
def test_results_have_pytorchs_names_and_shapes(name):
    expected, ours = (NAMED[name](lib, lib.tensor(A)) for lib in (torch, rg))
    assert ours._fields == type(expected).__match_args__

    def magnitudes(a):
        result = NAMED[name](torch, a)
        return [getattr(result, field).abs() for field in ours._fields]

    assert_close(rt.compile(magnitudes)(torch.tensor(A)), [x.abs() for x in expected])


@pytest.mark.parametrize("name", ["cholesky", "eigh", "pinv"])
def test_gradient_of_a_symmetric_matrix_is_pytorchs_in_both_triangles(name):
    def gradient(lib):
        a, options = (
            lib.tensor(A, requires_grad=True),
            {"hermitian": True} if name == "pinv" else {},
        )
        result = getattr(lib.linalg, name)(a, **options)
        result = result.eigenvectors if name == "eigh" else result
        (result.square() * lib.arange(9).view(3, 3)).sum().backward()
        return a.grad.numpy()

    np.testing.assert_allclose(gradient(rg), gradient(torch), atol=1e-12)


@pytest.mark.parametrize("name", ["cholesky", "inv"])
def test_a_compiled_function_raises_pytorchs_error(name):
    compiled = rt.compile(lambda a: getattr(torch.linalg, name)(a))
    for _ in range(2):
        with pytest.raises(torch.linalg.LinAlgError):
            compiled(torch.zeros(2, 2))
        assert_close(compiled(torch.eye(2)), torch.eye(2))


each_map = pytest.mark.parametrize("kind", ["matrix_exp", "cayley", "householder"])


@each_map
@pytest.mark.parametrize("has_base", [False, True])
@pytest.mark.parametrize("shape", [(3, 3), (2, 4), (4, 2)], ids=str)
def test_orthogonal_starts_as_pytorchs_and_takes_its_state(shape, has_base, kind):
    def made(lib):
        layer = lib.nn.Linear(*shape, bias=False).double()
        start = np.random.default_rng(0).standard_normal(shape[::-1])
        layer.load_state_dict({"weight": lib.tensor(start)})
        return lib.nn.utils.parametrizations.orthogonal(layer, "weight", kind, **options)

    options = {"use_trivialization": has_base}
    ours, theirs = made(rg), made(torch)
    np.testing.assert_allclose(ours.weight.detach(), theirs.weight.detach(), atol=1e-12)
    theirs.parametrizations.weight.original.data *= 1.25
    theirs.parametrizations.weight.original.data += 0.125
    ours.load_state_dict({key: x.numpy() for key, x in theirs.state_dict().items()})
    grads = []
    for layer in (ours, theirs):
        layer.weight.exp().sum().backward()
        grads.append(layer.parametrizations.weight.original.grad.numpy())
    np.testing.assert_allclose(*grads, atol=1e-12)


@each_map
def test_pytorchs_orthogonal_layer_trains_in_a_compiled_step(kind):
    def program(compile):
        layer = torch.nn.Linear(4, 3).double()
        torch.nn.utils.parametrizations.orthogonal(layer, orthogonal_map=kind)
        optimizer = torch.optim.SGD(layer.parameters(), 0.1)

        @compile
        def step(x):
            optimizer.zero_grad()
            layer(x).sin().sum().backward()
            optimizer.step()

        for _ in range(3):
            step(torch.randn(2, 4).double())
        return layer.state_dict()

    agree(program)
