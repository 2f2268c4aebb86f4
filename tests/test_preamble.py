"""The lines with which PyTorch scripts start work, and say only what is true."""

import copy
import importlib
import pickle
import subprocess
import sys
import types

import numpy as np
import pytest

import replaygrad as rg
from replaygrad import nn
from replaygrad.autograd import Variable
from replaygrad.utils import data


def trained():
    rg.manual_seed(3)
    model = nn.Sequential(nn.Conv1d(2, 2, 2), nn.Dropout())
    step = rg.TrainStep(model, nn.functional.mse_loss, rg.optim.Adam(model.parameters()))
    return [step(rg.randn(2, 2, 3), rg.randn(2, 2, 2)).item() for _ in range(2)]


def test_switches_keep_their_values_and_change_no_result(monkeypatch):
    expected, backends = trained(), rg.backends
    monkeypatch.setattr(backends.cuda.matmul, "allow_tf32", True)
    backends.cuda.enable_flash_sdp(False)
    rg.use_deterministic_algorithms(True, warn_only=True)
    with backends.cudnn.flags(True, benchmark=True), backends.mkldnn.flags(enabled=False):
        assert backends.cudnn.benchmark and not backends.mkldnn.enabled
        assert rg.are_deterministic_algorithms_enabled()
        assert rg.is_deterministic_algorithms_warn_only_enabled()
        assert trained() == expected
    rg.use_deterministic_algorithms(False)
    assert not backends.cudnn.benchmark and backends.mkldnn.enabled
    assert not rg.are_deterministic_algorithms_enabled()
    with pytest.raises(TypeError, match="True or False"):
        rg.use_deterministic_algorithms("no")


def test_no_other_library_or_device_is_claimed():
    backends, cuda = rg.backends, rg.cuda
    absent = cuda, backends.cudnn, backends.mkl, backends.mkldnn, backends.mps, backends.openmp
    assert not any(module.is_available() for module in absent)
    assert not (backends.cuda.is_built() or backends.mps.is_built() or cuda.is_bf16_supported())
    assert (rg.version.cuda, backends.cudnn.version()) == (None, None)
    assert (cuda.device_count(), cuda.max_memory_allocated(0), cuda.get_rng_state_all()) == (
        0,
        0,
        [],
    )
    cuda.empty_cache(), cuda.synchronize(), cuda.set_device(-1)
    for query in cuda.current_device, cuda.get_device_name, lambda: cuda.set_device(0):
        with pytest.raises(rg.DeviceError, match="does not use CUDA"):
            query()


@pytest.mark.parametrize("has_gpu", [False, True])
def test_the_accelerator_is_the_gpu(has_gpu, monkeypatch):
    monkeypatch.setattr(rg.gpu, "is_available", lambda: has_gpu)
    assert (rg.accelerator.is_available(), rg.accelerator.device_count()) == (has_gpu, has_gpu)
    assert rg.accelerator.current_accelerator() == (rg.device("gpu") if has_gpu else None)


def test_pytorchs_devices_are_made_and_compared():
    second = rg.device("cuda", 1)
    assert second == rg.device("cuda:1") == rg.device(1) == pickle.loads(pickle.dumps(second))
    assert len({second, rg.device(second), *map(rg.device, ("cuda", "mps", "cpu", "cpu:0"))}) == 4
    assert (str(second), repr(second)) == ("cuda:1", "device(type='cuda', index=1)")
    for args in ("tpu",), ("cuda:",), ("cuda:0", 1), ("cpu", 1), ("cuda", -1), (-1,), (None,):
        with pytest.raises(ValueError, match=r"no device|at least 0"):
            rg.device(*args)


@pytest.mark.parametrize("place", ["cuda", rg.device("cuda:0"), rg.device("mps")], ids=str)
def test_nothing_goes_to_one_of_pytorchs_devices(place):
    moves = [rg.ones(1).to, nn.Linear(1, 1).to, rg.Generator, lambda to: rg.zeros(1, device=to)]
    for move in (*moves, rg.compile(lambda to: rg.ones(1).to(to))):
        with pytest.raises(ValueError, match=f"no device '{place}'"):
            move(place)


@pytest.mark.parametrize(
    "name", ["float16", "int8", "int16", "int32", "uint8", "uint16", "uint32", "uint64"]
)
def test_a_narrow_dtype_widens_and_knows_its_own_limits(name):
    kind, wide = getattr(rg, name), rg.float32 if name == "float16" else rg.int64
    x = rg.tensor([3.0], dtype=rg.float64)
    made = x.to(kind), x.type(kind), x.sum(dtype=kind), rg.zeros(1, dtype=kind)
    assert {tensor.dtype for tensor in (*made, rg.compile(lambda x: x.to(kind))(x))} == {wide}
    assert kind != wide and kind.itemsize == np.dtype(name).itemsize
    assert copy.deepcopy(kind) is pickle.loads(pickle.dumps(kind)) is kind
    ours, numpys = (rg.finfo, np.finfo) if kind.is_floating_point else (rg.iinfo, np.iinfo)
    assert (ours(kind).min, ours(kind).max) == (numpys(name).min, numpys(name).max)


def test_a_seed_from_the_system_repeats_and_a_fork_leaves_no_trace():
    seed = rg.seed()
    assert seed == rg.default_generator.initial_seed() != 0
    with pytest.raises(KeyError), rg.random.fork_rng(devices=[]):
        first = rg.rand(3).tolist()
        raise KeyError
    with rg.random.fork_rng(enabled=False):
        assert rg.rand(3).tolist() == first
    assert rg.rand(3).tolist() != first
    rg.random.manual_seed(seed)
    assert rg.rand(3).tolist() == first
    with pytest.raises(rg.TraceError, match="new seed"):
        rg.compile(lambda: rg.seed())()


def test_a_fork_works_compiled():
    def draws():
        with rg.random.fork_rng():
            inside = rg.rand(2)
        return rg.stack([inside, rg.rand(2)])

    compiled, expected = rg.compile(draws), [draws().tolist() for _ in range(2)]
    rg.manual_seed(0)
    assert [compiled().tolist() for _ in range(2)] == expected


@pytest.mark.parametrize(
    ("options", "values", "text"),
    [
        ({"precision": 2}, [0.5, -10.126, np.nan], "tensor([  0.50, -10.13,    nan])"),
        ({"precision": 10}, 0.1, "tensor(0.1000000015)"),
        ({"precision": 2}, [1.0, 20.0], "tensor([ 1., 20.])"),
        ({"precision": 1}, [1e-6, 1.0], "tensor([1.0e-06, 1.0e+00])"),
        ({"sci_mode": False}, [1e-6, 1e9], "tensor([         0.0000, 1000000000.0000])"),
        ({"sci_mode": True}, [0.5], "tensor([5.0000e-01])"),
        ({"threshold": 4, "edgeitems": 1}, range(5), "tensor([0, ..., 4])"),
        ({"linewidth": 16}, range(4), "tensor([0, 1, 2,\n        3])"),
        ({"profile": "short"}, [0.5], "tensor([0.50])"),
        ({"profile": "full", "linewidth": 9999}, [0] * 1001, f"tensor({[0] * 1001})"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_print_options_change_the_text_until_they_are_reset(options, values, text):
    tensor, numpys = rg.tensor(values), np.get_printoptions()
    before = repr(tensor)
    rg.set_printoptions(**options)
    try:
        with pytest.raises(ValueError, match="linewidth"):
            rg.set_printoptions(precision=7, linewidth=-1)
        assert (repr(tensor), np.get_printoptions()) == (text, numpys)
    finally:
        rg.set_printoptions(profile="default")
    assert repr(tensor) == before


def test_a_variable_is_a_leaf_on_the_same_elements():
    source = rg.ones(2, requires_grad=True) * 2
    x = Variable(source, requires_grad=True)
    assert type(x) is rg.Tensor and x.is_leaf and not Variable(source).requires_grad
    assert isinstance(source, Variable) and not isinstance(1, Variable)
    Variable(source).add_(1)

    def slope(x):
        x = Variable(x, requires_grad=True)
        return rg.autograd.grad(x.square().sum(), x)[0]

    assert slope(x).tolist() == rg.compile(slope)(x).tolist() == [6, 6]
    with pytest.warns(UserWarning, match="no_grad"):
        Variable(source, volatile=True)


def test_anomaly_detection_says_that_it_is_absent():
    with rg.autograd.set_detect_anomaly(False), pytest.warns(UserWarning, match="does not look"):
        rg.autograd.set_detect_anomaly(True)


@pytest.mark.parametrize(("package", "rounds"), [("cuda", False), ("cpu", True)])
def test_the_older_spellings_of_amp_train(package, rounds):
    amp, weight = importlib.import_module(f"replaygrad.{package}.amp"), nn.Parameter(rg.ones(1))
    scaler = amp.GradScaler(1024.0, 4.0)
    with amp.autocast():
        assert rg.is_autocast_enabled("cpu") is rounds
        scaler.scale(3 * weight).backward()
    with amp.autocast(False):
        assert not rg.is_autocast_enabled("cpu")
    scaler.step(rg.optim.SGD([weight], 1.0))
    assert (weight.item(), scaler.get_growth_factor()) == (-2, 4)


def test_the_loader_takes_all_of_pytorchs_arguments_in_their_order():
    def order(*args, **options):
        return [batch.tolist() for batch in data.DataLoader(range(9), 4, True, *args, **options)]

    first, second = (rg.Generator().manual_seed(1) for _ in range(2))
    rest = None, None, 2, None, True, False, 5, pytest.fail, "spawn", first
    assert order(*rest, pin_memory_device="cuda", in_order=False) == order(generator=second)
    assert data.get_worker_info() is None
    with pytest.raises(ValueError, match="timeout"):
        order(timeout=-1)


def test_submodules_are_reached_in_each_way_in_a_new_process():
    script = """
import replaygrad as rg
assert rg.compile(lambda x: x + (rg.nn.modules.rnn.GRU is rg.nn.GRU))(rg.ones(1)) == 2
assert rg.optim.sgd.SGD is rg.optim.SGD and rg.nn.parameter.Parameter is rg.nn.Parameter
import replaygrad.backends.cudnn as cudnn, replaygrad.nn.modules.conv, replaygrad.optim.adamw
from replaygrad.nn.modules import loss, Module
from replaygrad.nn.modules.batchnorm import _BatchNorm
from replaygrad.nn.modules.sparse import *
from replaygrad.optim.optimizer import Optimizer
from replaygrad.utils.data.dataloader import default_collate
from replaygrad.utils.data._utils import collate
from replaygrad.utils.data.sampler import Sampler
assert cudnn is rg.backends.cudnn and replaygrad.nn.modules.conv.Conv2d is rg.nn.Conv2d
assert (loss.MSELoss, Module, Embedding) == (rg.nn.MSELoss, rg.nn.Module, rg.nn.Embedding)
assert issubclass(rg.nn.BatchNorm2d, _BatchNorm) and Optimizer is rg.optim.Optimizer
assert default_collate is collate.default_collate and Sampler is rg.utils.data.Sampler
assert rg.nn.Conv2d.__module__ == "replaygrad.nn" and not hasattr(loss, "Nothing")
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    for name in "nn.modules.nothing", "optim.nothing", "nn.parameter.modules":
        with pytest.raises(ModuleNotFoundError):
            importlib.import_module(f"replaygrad.{name}")


def test_data_parallel_wraps_and_its_distributed_form_names_ours():
    layer, x = nn.Linear(2, 1), rg.rand(3, 2)
    wrapped = nn.parallel.DataParallel(layer, device_ids=[0, 1])
    assert rg.compile(wrapped)(x).allclose(layer(x))
    assert list(wrapped.state_dict()) == ["module.weight", "module.bias"]
    with pytest.raises(NotImplementedError, match="DataParallelStep"):
        nn.parallel.DistributedDataParallel(layer)


def test_the_summary_writer_hands_arrays_to_tensorboardx(monkeypatch, tmp_path):
    from replaygrad.utils.tensorboard import SummaryWriter

    calls = []

    def writer(logdir, **options):
        def note(*args, **kwargs):
            calls.append(repr((args, kwargs)))

        return types.SimpleNamespace(logdir=logdir, add_scalars=note, close=note)

    monkeypatch.setitem(sys.modules, "tensorboardX", types.SimpleNamespace(SummaryWriter=writer))
    with SummaryWriter(tmp_path) as board:
        board.add_scalars("loss", {"a": rg.ones((), requires_grad=True)}, global_step=rg.tensor(2))
    expected = ("loss", {"a": np.ones((), "f4")}), {"global_step": np.array(2)}
    assert (calls, board.log_dir) == ([repr(expected), "((), {})"], str(tmp_path))
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    with pytest.raises(ImportError, match="pip install tensorboardX"):
        SummaryWriter(tmp_path)
