"""Factorizations and solvers against NumPy and SciPy, on awkward matrices too. The op table has
their gradients."""

import math
import pickle

import numpy as np
import pytest
import scipy.linalg

import replaygrad as rg
from replaygrad import linalg, nn
from replaygrad.nn.utils.parametrizations import orthogonal

each_mode = pytest.mark.parametrize("wrap", [lambda f: f, rg.compile], ids=["eager", "compiled"])
# On both sides of the sizes at which the methods change.
SIZES = [0, 1, 2, 3, 5, 16, 17, 40, 70, 140]
SHAPES = [(0, 0), (0, 3), (3, 0), (1, 1), (2, 2), (1, 4), (7, 3), (20, 50), (150, 60), (140, 135)]


def drawn(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def positive_definite(*shape):
    x = drawn(*shape)
    return x @ x.swapaxes(-1, -2) / max(shape[-1], 1) + np.eye(shape[-1])


def assert_close(found, expected, tolerance=1e-11):
    found, scale = np.asarray(found), np.abs(expected).max(initial=0)
    assert found.shape == np.shape(expected)
    np.testing.assert_allclose(found, expected, 0, tolerance * scale, equal_nan=False)


def assert_orthonormal(columns):
    assert_close(columns.T @ columns, np.eye(columns.shape[1]))


def awkward(m, n):
    """Matrices of full and of low rank, with repeated and graded values, and of extreme scales."""
    x, k = drawn(m, n), min(m, n)
    yield from (x, x * 1e-200, x * 1e200, x * 0, np.ones((m, n)), np.eye(m, n))
    yield from (drawn(m, k // 2) @ drawn(k // 2, n), x * np.logspace(0, -30, n), x * (x > 1))
    yield x[:, np.arange(n) // 2]


@pytest.mark.parametrize("n", SIZES)
def test_elimination_equals_numpy(n):
    a, b, spd = drawn(2, n, n), drawn(2, n, 300), positive_definite(2, n, n)
    assert_close(linalg.solve(a, b), np.linalg.solve(a, b), 1e-9)
    assert_close(linalg.inv(a), np.linalg.inv(a), 1e-9)
    assert_close(linalg.det(a), np.linalg.det(a))
    assert_close(rg.stack(linalg.slogdet(a)), np.stack(np.linalg.slogdet(a)))
    lower = linalg.cholesky(np.tril(spd) + np.triu(spd * np.nan, 1))
    assert_close(lower, np.linalg.cholesky(spd))
    assert_close(rg.cholesky_solve(b, lower), np.linalg.solve(spd, b))
    assert_close(rg.cholesky_inverse(lower.mT, upper=True), np.linalg.inv(spd))
    solution, copy = rg.triangular_solve(b, spd, transpose=True)
    assert_close(solution, np.linalg.solve(np.tril(spd), b))
    assert_close(copy, spd, 0)


@pytest.mark.parametrize(("m", "n"), SHAPES)
def test_qr_and_svd_rebuild_their_matrix(m, n):
    for a in awkward(m, n):
        values = np.linalg.svd(a, compute_uv=False)
        assert_close(linalg.svdvals(a), values)
        for is_full in (False, True):
            Q, R = (x.numpy() for x in linalg.qr(a, "complete" if is_full else "reduced"))
            assert_close(Q @ np.triu(R), a)
            U, S, Vh = (x.numpy() for x in linalg.svd(a, is_full))
            assert_close(S, values)
            assert_close(U[:, : len(S)] * S @ Vh[: len(S)], a)
            assert Q.shape == U.shape == (m, m if is_full else min(m, n))
            for columns in (Q, U, Vh.T):
                assert_orthonormal(columns)


@pytest.mark.parametrize(("m", "n"), SHAPES[3:])
def test_qr_has_lapacks_signs(m, n):
    for found, expected in zip(linalg.qr(drawn(m, n)), np.linalg.qr(drawn(m, n)), strict=True):
        assert_close(found, expected)


@pytest.mark.parametrize("n", SIZES)
def test_eigenpairs_rebuild_their_matrix(n):
    for x in awkward(n, n):
        a = np.tril(x) + np.tril(x, -1).T
        values, vectors = (part.numpy() for part in linalg.eigh(x))
        assert_close(values, np.linalg.eigvalsh(a))
        assert_close(linalg.eigvalsh(x.T, "U"), values)
        assert_close(vectors * values @ vectors.T, a)
        assert_orthonormal(vectors)


@pytest.mark.parametrize(("m", "n"), SHAPES[3:])
def test_least_squares_of_low_rank_equal_numpy(m, n):
    rank = (min(m, n) + 1) // 2
    a, b = drawn(m, rank) @ drawn(1, rank, n)[0], drawn(m, 2)
    solution, _, _, values = np.linalg.lstsq(a, b, None)
    found = linalg.lstsq(a, b, driver="gelsd")
    assert_close(found.solution, solution, 1e-9)
    assert_close(found.singular_values, values)
    assert_close(linalg.pinv(a), np.linalg.pinv(a, 1e-12), 1e-9)
    assert found.rank.item() == linalg.matrix_rank(a).item() == rank
    assert linalg.matrix_rank(np.float32(a)).item() == rank


def test_singular_values_of_repeated_columns_equal_numpy():
    """Divide and conquer in faer 0.24 fails on about one in a hundred of these."""
    rng = np.random.default_rng(0)
    picks = rng.integers(rng.integers(1, 160, (200, 1)), size=(200, 160))
    a = drawn(160, 170)[picks].swapaxes(1, 2)
    assert_close(linalg.svdvals(a), np.linalg.svd(a, compute_uv=False))


def test_an_ill_conditioned_fit_leaves_a_small_residual():
    powers = np.vander(np.linspace(0, 1, 50), 14)
    b = powers.sum(1)
    assert_close(powers @ linalg.lstsq(powers, b).solution.numpy(), b, 1e-13)


def test_each_matrix_may_have_its_own_tolerance():
    a = rg.tensor(np.diag([4.0, 2, 1])).expand(3, 3, 3)
    assert linalg.matrix_rank(a, atol=rg.tensor([0.5, 1.5, 5])).tolist() == [3, 2, 0]
    assert linalg.pinv(a, rtol=[0, 0.3, 0.6]).sum((1, 2)).tolist() == [1.75, 0.75, 0.25]


@pytest.mark.parametrize("scale", [0, 1e-9, 0.1, 1, 30])
@pytest.mark.parametrize("n", [1, 2, 5, 40])
def test_the_exponential_equals_scipy(n, scale):
    a = drawn(n, n) * scale
    assert_close(linalg.matrix_exp(a), scipy.linalg.expm(a))


def gradient(function, a, seed=1.0):
    x = rg.tensor(a, requires_grad=True)
    (function(x) * seed).sum().backward()
    return x.grad.numpy()


def test_the_gradient_of_the_exponential_keeps_its_digits_under_a_large_seed():
    a, seed = drawn(4, 4), drawn(1, 4, 4)[0]
    assert_close(gradient(rg.matrix_exp, a, seed * 1e12), gradient(rg.matrix_exp, a, seed) * 1e12)


def test_gradients_that_need_no_vectors_are_finite_where_values_repeat():
    for function in (linalg.eigvalsh, linalg.svdvals, lambda x: linalg.eigh(x).eigenvalues):
        assert_close(gradient(function, np.eye(3)), np.eye(3))
    assert_close(gradient(linalg.pinv, np.eye(3)), -np.ones((3, 3)))


@pytest.mark.parametrize("n", [2, 40])
def test_a_singular_matrix_has_determinant_zero(n):
    a = drawn(n, n)
    a[:, 0] = 0
    assert [x.item() for x in (rg.det(a), *rg.slogdet(a))] == [0, 0, -math.inf]
    assert (linalg.cond(a, 1).item(), linalg.inv_ex(a).info.item()) == (math.inf, 1)
    assert not gradient(rg.det, a).any()


def test_info_tells_which_matrices_failed():
    a = np.stack([np.diag(x) for x in ([1.0, 1, 1], [1, -1, 1], [1, 1, 0], [np.nan, 1, 1])])
    assert linalg.cholesky_ex(a).info.tolist() == [0, 2, 3, 1]
    assert linalg.solve_ex(a, np.ones((5, 1, 3, 1))).info.tolist() == [0, 0, 3, 0]


OF_ONE = {
    **{name: getattr(linalg, name) for name in ("cholesky", "det", "eigh", "inv", "matrix_exp")},
    **{name: getattr(linalg, name) for name in ("pinv", "qr", "slogdet", "svd", "svdvals")},
    "solve_triangular": lambda a: linalg.solve_triangular(a, a, upper=True),
}


def numbers(result):
    parts = result if isinstance(result, tuple) else [result]
    return np.concatenate([part.detach().numpy().ravel() for part in parts])


@pytest.mark.parametrize("name", OF_ONE)
def test_bits_follow_from_the_matrix_alone(name):
    """They are the same on any threads, in any layout and batch, and in a plan."""
    function, threads = OF_ONE[name], rg.get_num_threads()
    for shape in ((3000, 3, 3), (3, 70, 70)):
        a = rg.tensor(np.float32(positive_definite(*shape)))
        expected = numbers(function(a))
        found = [function(a.permute(2, 1, 0).clone().contiguous().permute(2, 1, 0))]
        found.append(rg.compile(lambda a: function(a * 1))(a))
        try:
            for count in (1, 3):
                rg.set_num_threads(count)
                found.append(function(a))
        finally:
            rg.set_num_threads(threads)
        for result in found:
            np.testing.assert_array_equal(numbers(result), expected)


@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize("n", [1, 3, 140])
@pytest.mark.parametrize("name", OF_ONE)
def test_nan_and_infinity_raise_or_stay_in_their_matrix(name, n, bad):
    a = positive_definite(2, n, n)
    a[0, 0, 0] = bad
    if name in ("cholesky", "eigh", "pinv", "svd", "svdvals"):
        with pytest.raises(linalg.LinAlgError, match=name):
            OF_ONE[name](a)
        return
    result = OF_ONE[name](a)
    parts = result if isinstance(result, tuple) else (result,)
    np.testing.assert_array_equal(numbers(tuple(x[1] for x in parts)), numbers(OF_ONE[name](a[1])))
    assert bad == math.inf or np.isnan(numbers(tuple(x[0] for x in parts))).any()


@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 0)], ids=str)
@pytest.mark.parametrize("name", OF_ONE)
def test_empty_matrices_have_empty_gradients(name, shape):
    a = rg.zeros(shape, requires_grad=True)
    result = OF_ONE[name](a)
    sum(x.sum() for x in (result if isinstance(result, tuple) else [result])).backward()
    assert a.grad.shape == shape


def test_an_empty_matrix_takes_no_time_however_long():
    assert linalg.pinv(rg.zeros(0, 10**12)).shape == (10**12, 0)
    assert linalg.solve(rg.zeros(0, 0), rg.zeros(0, 10**12)).shape == (0, 10**12)


FAILING = {
    "solve: a matrix is singular": lambda a: linalg.solve(a, a),
    "inv: a matrix is singular": lambda a: a.matrix_power(-1),
    "not positive-definite": linalg.cholesky,
    "zero on its diagonal": rg.cholesky_inverse,
    "lacks full rank": lambda a: linalg.lstsq(a, a, driver="gels").solution,
}


@pytest.mark.parametrize("words", FAILING)
def test_a_compiled_step_that_meets_a_bad_matrix_changes_nothing(words):
    weight = nn.Parameter(rg.eye(2))
    optimizer = rg.optim.Adam([weight])

    @rg.compile
    def step(mask):
        optimizer.zero_grad()
        (FAILING[words](weight * mask).sum() + weight.sum()).backward()
        optimizer.step()

    def state():
        return [x.tolist() for x in (weight, weight.grad, *optimizer.state[weight].values())]

    for _ in range(2):
        step(rg.eye(2))
    before = state()
    with pytest.raises(linalg.LinAlgError, match=words):
        step(rg.tensor([[1.0, 0], [0, 0]]))
    assert state() == before


def test_autocast_rounds_nothing():
    a, b = np.float32(drawn(128, 96)), np.float32(drawn(128, 64))
    with rg.autocast("cpu"):
        found = linalg.lstsq(a, b).solution
    np.testing.assert_array_equal(found, linalg.lstsq(a, b).solution)


def test_results_and_errors_can_be_pickled():
    for thing in (linalg.svd(rg.eye(2)), rg.eye(2).svd(), linalg.LinAlgError("singular")):
        assert repr(pickle.loads(pickle.dumps(thing))) == repr(thing)


EYE = np.eye(2)
ERRORS = {
    "takes floats": (lambda: linalg.inv([[1]]), TypeError),
    "takes matrices": (lambda: linalg.svd([1.0]), ValueError),
    "takes square": (lambda: linalg.det(rg.ones(2, 3)), ValueError),
    "one dtype": (lambda: linalg.solve(EYE, rg.ones(2)), TypeError),
    r"must be \(..., 2, k\)": (lambda: linalg.solve(EYE, np.ones((3, 1))), ValueError),
    "do not broadcast": (lambda: linalg.solve([EYE] * 2, np.ones((3, 2, 2))), ValueError),
    "must have 2 rows": (lambda: linalg.lstsq(EYE, np.ones(3)), ValueError),
    "driver must be": (lambda: linalg.lstsq(EYE, EYE, driver="qr"), ValueError),
    "mode must be": (lambda: linalg.qr(EYE, "full"), ValueError),
    "UPLO must be": (lambda: linalg.eigh(EYE, "lower"), ValueError),
    "a tolerance must": (lambda: linalg.pinv(EYE, atol=[1, 2]), ValueError),
    "no norm 3": (lambda: linalg.cond(EYE, 3), ValueError),
    "two different dimensions": (lambda: rg.ones(3).norm("nuc"), ValueError),
    "mode='reduced'": (
        lambda: gradient(lambda x: linalg.qr(x, "complete").Q, drawn(3, 2)),
        RuntimeError,
    ),
    "too large": (lambda: linalg.svd(rg.ones(1).expand(2**30, 1)), ValueError),
}


@pytest.mark.parametrize("words", ERRORS)
def test_bad_input_is_explained(words):
    call, kind = ERRORS[words]
    with pytest.raises(kind, match=words):
        call()


@each_mode
@pytest.mark.parametrize("shape", [(3, 3), (2, 4), (4, 2)], ids=str)
@pytest.mark.parametrize("kind", ["matrix_exp", "cayley", "householder"])
def test_an_orthogonal_weight_stays_so_while_it_learns(kind, shape, wrap):
    layer = orthogonal(nn.Linear(*shape).double(), orthogonal_map=kind)
    optimizer, target = rg.optim.SGD(layer.parameters(), 0.02), drawn(*shape[::-1])

    @wrap
    def step():
        optimizer.zero_grad()
        (loss := (layer.weight * target).sum()).backward()
        optimizer.step()
        return loss

    losses, weight = [step().item() for _ in range(3)], layer.weight.detach().numpy()
    assert losses[0] > losses[1] > losses[2]
    assert_orthonormal(weight if shape[0] < shape[1] else weight.T)


@pytest.mark.parametrize("has_base", [False, True])
def test_an_orthogonal_weight_can_be_assigned(has_base):
    layer = orthogonal(nn.Linear(4, 2).double(), use_trivialization=has_base)
    for rows in (np.linalg.qr(drawn(4, 2))[0].T, np.eye(2, 4)):
        layer.weight = rg.tensor(rows)
        assert_close(layer.weight.detach(), rows)


def close_columns(rows):
    a, noise, b = drawn(3, rows)
    return np.stack([a, a + 3e-10 * noise, b], 1)


def timestamps(rows):
    t = 1.7e9 + np.linspace(0, 10, rows)
    return np.stack([np.ones(rows), t, np.sin(t)], 1)


NEARLY_DEPENDENT = {
    "one huge row": lambda: np.array([[1e20, 1e20], [1, 2], [1, 3]]),
    "timestamps": lambda: timestamps(10**6),
    "close columns": lambda: close_columns(200_000),
    "subnormal": lambda: drawn(5, 3) * 1e-310,
    "far scales": lambda: drawn(5, 3) * [1e300, 1e-300, 1],
}


@pytest.mark.parametrize("name", NEARLY_DEPENDENT)
def test_qr_passes_over_no_column(name):
    a = NEARLY_DEPENDENT[name]()
    q, r = (part.numpy() for part in linalg.qr(a))
    assert_orthonormal(q)
    np.testing.assert_allclose(r.diagonal(), np.linalg.qr(a, "r").diagonal(), 1e-4)
    for found, expected in zip((q @ r).T, a.T, strict=True):
        assert_close(found, expected)


@pytest.mark.parametrize("turn", [np.asarray, np.transpose])
def test_an_oblong_matrix_keeps_its_small_singular_value(turn):
    tall = close_columns(200_000)
    a = turn(tall)
    np.testing.assert_allclose(linalg.svdvals(a), np.linalg.svd(a, compute_uv=False), 1e-4)
    assert linalg.matrix_rank(a, rtol=1e-13).item() == 3
    inverse = turn(linalg.pinv(a, rtol=1e-13).numpy())
    assert_close(inverse @ (tall[:, 1] - tall[:, 0]), [-1, 1, 0], 1e-4)


def test_eigh_converges_on_affinities_with_a_zero_diagonal():
    for x in np.array([-34.9, -7.8, 14.9, 20.9]), *drawn(200, 5) * 20:
        a = np.exp(-((x[:, None] - x) ** 2)) * (1 - np.eye(len(x)))
        values, vectors = (part.numpy() for part in linalg.eigh(a))
        assert_close(values, np.linalg.eigvalsh(a))
        assert_close(vectors * values @ vectors.T, a)


def test_a_zero_pivot_hides_no_nan():
    for a in [[0, 1], [math.nan, 1]], [[0, math.nan], [0, 1]]:
        assert linalg.det(a).isnan() and linalg.slogdet(a).logabsdet.isnan()


def test_the_determinant_of_one_element_has_gradient_one():
    a = rg.tensor([[[0.0]], [[3.0]]], requires_grad=True)
    (linalg.det(a) * rg.tensor([1.0, 2.0])).sum().backward()
    assert a.grad.flatten().tolist() == [1, 2]


def test_errors_speak_of_the_arguments_as_they_were_given():
    with pytest.raises(ValueError, match=r"must be \(2,\) or .*, not \(3,\)"):
        linalg.solve(rg.eye(2), rg.ones(3))
    for function in linalg.inv, linalg.norm:
        with pytest.raises(TypeError, match=r"out\.copy_"):
            function(rg.eye(2), out=np.eye(2))
        assert pickle.loads(pickle.dumps(function)) is function
