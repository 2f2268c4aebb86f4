"""The benchmarks count, compare and report correctly. Nothing here depends on a time."""

import ast
import dataclasses
import inspect
import math
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import replaygrad as rg
import replaygrad.nn.functional as F

BENCHES = Path(__file__).parents[1] / "benches"
sys.path.append(str(BENCHES))

import chart  # noqa: E402
import families  # noqa: E402
import layers  # noqa: E402
import op_timing  # noqa: E402
import ops  # noqa: E402
import peers as peers_script  # noqa: E402
import report  # noqa: E402
import runner_replaygrad  # noqa: E402
import suites_medium  # noqa: E402
import suites_precision  # noqa: E402
from contenders import JAX, JAX_SCAN, OURS, OURS_MEDIUM, TORCH, Entry, ProductEntry  # noqa: E402
from measurement import STEPS, DisagreementError, Timing, check_agreement  # noqa: E402
from op_rows import ROWS, UNTIMED, Row, exempt, inputs  # noqa: E402
from products import PRODUCTS  # noqa: E402
from workloads import SWEEP, WORKLOADS  # noqa: E402

OPERATORS = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.Mod: "mod"},
    **{ast.FloorDiv: "floordiv", ast.Pow: "pow", ast.MatMult: "matmul", ast.USub: "neg"},
    **{ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.Invert: "invert"},
}
CLASS_MACHINERY = "__new__", "__init_subclass__", "__subclasshook__"


def timings(**seconds):
    contenders = {"ours": OURS, "medium": OURS_MEDIUM, "torch": TORCH, "jax": JAX, "scan": JAX_SCAN}
    entries = {name: Entry(contenders[name], WORKLOADS["cnn"]) for name in seconds}
    return {entry.contender: Timing(entry, [seconds[name]]) for name, entry in entries.items()}


def peers(*arguments):
    command = [sys.executable, BENCHES / "peers.py", "--rounds", "1", "--seconds", "0.01"]
    return subprocess.run([*command, *arguments], capture_output=True, encoding="utf-8")


@pytest.mark.parametrize("name", WORKLOADS)
def test_each_workload_trains_from_all_of_its_weights(name):
    workload = dataclasses.replace(WORKLOADS[name], batch_size=2, batch_count=1)
    step = runner_replaygrad.build_step(workload)
    assert dict(step.model.named_parameters()).keys() == workload.initial_weights().keys()
    x, y = (array[0] for array in workload.batches())
    assert math.isfinite(float(step(x, y)))


@pytest.mark.parametrize(
    ("name", "multiply_adds"),
    [
        ("mnist_mlp", 32 * (2 * 784 * 128 + 3 * 128 * 10)),
        ("transformer", 16 * 3 * (2 * (64 * 12 * 64**2 + 2 * 2080 * 64) + 64 * 64 * 96)),
        ("pinn", 1024 * (2 * 2 * 32 + 3 * 4 * (2 * 32 * 32 + 32))),
    ],
)
def test_flops_are_those_of_the_necessary_products(name, multiply_adds):
    assert WORKLOADS[name].flops() == 2 * multiply_adds


@pytest.mark.parametrize("name", families.TRAINED)
def test_each_family_has_a_gradient_for_every_weight(name):
    family = families.build(rg, name)
    x, y = map(rg.tensor, family.batches[0])
    family.loss(family.model(x), y).backward()
    assert all(weight.grad.isfinite().all() for weight in family.model.parameters())


def test_a_large_weight_behind_convolutions_does_not_make_a_plan_keep_their_activations():
    sizes = (dataclasses.replace(WORKLOADS["cnn"], batch_size=n, batch_count=1) for n in (32, 320))
    small, large = map(runner_replaygrad.arena_bytes, sizes)
    assert large < 3 * small


def test_simulated_cores_take_tasks_as_they_come_free():
    forks = [[3, 1, 1, 2], [5]]
    found = [suites_medium.simulated(1, forks, cores) for cores in (1, 2, 4)]
    assert found == pytest.approx([13, 10, 9], abs=1e-4)


def test_timed_tasks_give_the_same_result():
    x, results, kept = rg.randn(300, 300), [], rg.get_num_threads()
    rg.set_num_threads(8)
    try:
        forks = rg._core.time_tasks(lambda: results.append(x @ x))
    finally:
        rg.set_num_threads(kept)
    assert max(map(len, forks)) >= 8 and results[0].equal(x @ x)


def test_the_sweep_has_every_kind_of_shape():
    found = {layer for workload in SWEEP.values() for _, layer, _ in workload.walk()}
    convolutions = [layer for layer in found if isinstance(layer, layers.Conv2d)]
    assert len(SWEEP) == 20
    assert {layers.Pool2d("max"), layers.Pool2d("average"), layers.Tanh(), layers.ReLU()} <= found
    assert {(1, 3), (1, 5), (3, 3), (3, 5)} <= {(c.inputs, c.size) for c in convolutions}
    assert {1, 1024} <= {workload.batch_size for workload in SWEEP.values()}


@pytest.mark.parametrize("name", ["scores", "heads-serial", "heads-batched", "values"])
def test_a_product_is_the_one_that_its_row_names(name):
    product = PRODUCTS[name]
    result = runner_replaygrad.prepare_product(ProductEntry(OURS, product), rg.get_num_threads())()
    heads = [head.numpy() for head in (result if product.heads > 1 else [result])]
    subscripts = "hmk,hnk->hmn" if product.transposed else "hmk,hkn->hmn"
    np.testing.assert_allclose(heads, np.einsum(subscripts, *product.operands()), atol=1e-4)


@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.parametrize("wrong", [1.001, math.nan])
def test_results_that_differ_are_refused(inference, wrong):
    ours, peer = (Entry(c, WORKLOADS["cnn"], inference=inference) for c in (OURS, TORCH))
    right = [1.0] * STEPS
    check_agreement({ours: [1.000001, *right[1:]], peer: right})
    with pytest.raises(DisagreementError, match="replaygrad differs from PyTorch"):
        check_agreement({ours: [wrong, *right[1:]], peer: right})


def test_only_a_peer_may_drift_and_it_then_gets_no_time():
    ours, peer, other = (Entry(c, WORKLOADS["cnn"]) for c in (OURS, TORCH, JAX))
    right, drifting = [1.0] * STEPS, [1.0] + [1.001] * (STEPS - 1)
    assert list(
        check_agreement({ours: right, peer: right, other: drifting}, peers_may_drift=True)
    ) == [other]
    for results in ({ours: drifting, peer: right}, {peer: right, other: drifting[::-1]}):
        with pytest.raises(DisagreementError):
            check_agreement(results, peers_may_drift=True)


def test_a_lost_ratio_is_shown_against_the_fastest_peer_called_once_a_step():
    assert report.speed_up(timings(ours=4, torch=3, jax=2, scan=1)) == "0.50 over JAX jit"


def test_equal_times_give_equal_charts(tmp_path):
    pytest.importorskip("matplotlib")
    paths = [tmp_path / "first.svg", tmp_path / "second.svg"]
    for path in paths:
        chart.draw({"cnn": timings(ours=25e-6, jax=4e-3)}, path)
    assert paths[0].read_bytes() == paths[1].read_bytes()
    assert {"cnn", "25 µs", "4.0 ms"} <= set(ElementTree.parse(paths[0]).getroot().itertext())


def test_a_suite_replaces_only_its_own_part_of_the_page(tmp_path):
    before = "Prose.\n<!-- benches:import -->"
    after = "<!-- /benches:import -->\n<!-- benches:memory -->kept<!-- /benches:memory -->\n"
    page = tmp_path / "page.md"
    page.write_text(f"{before}stale{after}")
    run = peers("--suites", "import", "--write", page)
    assert run.returncode == 0, run.stderr
    section = run.stdout.removeprefix("## import").strip()
    assert page.read_text(encoding="utf-8") == f"{before}\n\n{section}\n\n{after}"


def test_a_page_without_markers_is_refused_before_measuring(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("Prose.\n")
    run = peers("--suites", "import", "--write", page)
    assert (run.returncode, run.stdout) == (2, "")
    assert "needs one <!-- benches:import -->" in run.stderr


def test_rounded_losses_may_differ_a_little_and_a_peer_that_strays_gets_no_time():
    autocast = dataclasses.replace(TORCH, precision="medium")
    ours, rounded, peer = (Entry(c, WORKLOADS["cnn"]) for c in (OURS_MEDIUM, autocast, TORCH))
    right, near, far = ([loss] * STEPS for loss in (1.0, 1.005, 1.05))
    results = {ours: near, rounded: far, peer: right}
    assert list(check_agreement(results, peers_may_drift=True)) == [rounded]
    with pytest.raises(DisagreementError, match="replaygrad medium differs"):
        check_agreement({ours: far, peer: right}, peers_may_drift=True)


def test_the_summary_of_precision_has_the_ratios_with_targets():
    results = {
        "gpt": timings(medium=1, ours=2, torch=8),
        "lstm": timings(medium=2, ours=3, torch=4),
        "cnn": timings(medium=10, ours=9, torch=10),
    }
    rows = [line.split("|") for line in suites_precision.summary(results, "amx").splitlines()[2:]]
    found = [(float(row[2]), float(row[3])) for row in rows]
    assert found == [(2, 2.2), (4, 3), (2, 1.3), (0.9, 0.97)]


@pytest.mark.parametrize("unit", ["none", "emulated_amx"])
def test_the_precision_suite_needs_a_real_unit(unit, monkeypatch, capsys):
    monkeypatch.setenv("REPLAYGRAD_MATRIX_UNIT", unit)
    run = peers("--suites", "precision")
    assert (run.returncode, run.stdout) == (2, "")
    assert "needs a real matrix unit" in run.stderr
    monkeypatch.setattr(sys, "argv", ["peers.py", "--suites", "all"])
    assert set(peers_script.SUITES) - set(peers_script.parse_options()[0]) == {"precision"}
    assert "skipping the precision suite" in capsys.readouterr().err


def test_the_comparison_of_quality_sees_rounding(monkeypatch):
    monkeypatch.setenv("REPLAYGRAD_MATRIX_UNIT", "emulated_amx")
    command = [sys.executable, BENCHES / "precision_quality.py", "--seeds", "1", "--epochs", "1"]
    if not Path("/usr/share/datasets/fashion-mnist").is_dir():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    run = subprocess.run([*command, "--models", "mlp"], capture_output=True, encoding="utf-8")
    exact, rounded = (line.split("|") for line in run.stdout.splitlines()[2:4])
    assert int(exact[3]) == 0 < int(rounded[3]), run.stderr


def public_ops():
    """Each function of the ops and of `nn.functional`, and each attribute of `Tensor`, by name."""
    functions = [(rg, rg._tensors.ops.__all__), (rg.linalg, rg.linalg.__all__), (F, F.__all__)]
    functions += [(rg, rg._tensors.ops.deferred.NAMES)]
    found = {(owner, name): getattr(owner, name) for owner, names in functions for name in names}
    found = {key: op for key, op in found.items() if callable(op)}
    for name in dir(rg.Tensor):
        attribute = getattr(rg.Tensor, name)
        is_operator = name.endswith("__") and callable(attribute) and name != "__class__"
        is_own = attribute is not getattr(object, name, None) and name not in CLASS_MACHINERY
        if not name.startswith("_") or (is_operator and is_own):
            found[rg.Tensor, name] = attribute
    return {key: inspect.unwrap(op) for key, op in found.items()}


def names_in(row):
    """The public names that a row calls, with the methods behind its operators."""
    owners = {"lib": rg, "F": F, "lib.linalg": rg.linalg}
    for node in ast.walk(ast.parse(row.code)):
        match node:
            case ast.Attribute():
                yield owners.get(ast.unparse(node.value), rg.Tensor), node.attr
            case ast.BinOp() | ast.UnaryOp():
                yield rg.Tensor, f"__{OPERATORS[type(node.op)]}__"
            case ast.AugAssign():
                yield rg.Tensor, f"__i{OPERATORS[type(node.op)]}__"
            case ast.Subscript():
                yield rg.Tensor, "__setitem__" if type(node.ctx) is ast.Store else "__getitem__"
            case ast.In():
                yield rg.Tensor, "__contains__"
            case ast.Call(func=ast.Name("list")):
                yield rg.Tensor, "__iter__"


def test_every_public_op_has_a_row_or_a_reason():
    public = public_ops()
    excused = {name for names in UNTIMED.values() for name in names.split()}
    covered = [public[key] for row in ROWS for key in names_in(row) if key in public]
    covered += [op for (_, name), op in public.items() if name in excused]
    assert [f"{key[0].__name__}.{key[1]}" for key, op in public.items() if op not in covered] == []
    assert len({row.code for row in ROWS}) == len(ROWS)


def test_each_exemption_names_a_row():
    assert {row.code for row in ROWS if row.exempt} >= exempt.CODES


def test_a_trial_gives_the_results_and_gradients_of_its_row():
    row, side = Row("x_[order] = y"), 128
    trial = op_timing.Trial(row, rg, side, op_timing.Trial(row, rg, side, []).seeds())
    for _ in range(2):
        (result,) = trial.call(trial.operands())
    order, y, noise = (inputs.array(name, side) for name in ("order", "y", "noise"))
    by_x, by_y = (gradient.numpy() for gradient in trial.gradients())
    np.testing.assert_array_equal(result.numpy()[order], y)
    np.testing.assert_array_equal(by_y, noise[: side * side].reshape(side, side)[order])
    assert not by_x.any()


@pytest.mark.parametrize(
    ("shape", "dtype", "elements"),
    [((2,), "float32", [1, 2.1]), ((2,), "float32", [1, math.nan]), ((1, 2), "float32", [1, 2])],
)
def test_ops_whose_results_differ_are_refused(shape, dtype, elements):
    right = [op_timing.Sample((2,), "float32", [1, 2])]
    assert not ops.difference([op_timing.Sample((2,), "float32", [1, 2.0001])], right, False)
    assert ops.difference([op_timing.Sample(shape, dtype, elements)], right, False)


def test_the_summary_of_ops_lists_what_reaches_a_bound():
    def pair(ours, peer, peak=0):
        return ops.Pair(*(op_timing.Measurement(*it, [], []) for it in ((ours, peak), (peer, 0))))

    text, table = ops.summary(
        {
            Row("slow"): [pair(2, 1)],
            Row("fast"): [pair(1, 8)],
            Row("large"): [pair(1, 2, peak=1 << 30)],
            Row("view"): [pair(9e-6, 1e-6)],
            Row("norm", exempt=True): [pair(9, 1)],
        }
    )
    assert "Over 3 rows forward" in text
    assert "is 0.50, and 1 take" in text.replace("\n", " ")
    assert [line.split("`")[1] for line in table.splitlines()[2:]] == ["slow", "large"]
