"""What public scripts do beyond PyTorch's documented core: private dicts, and older spellings."""

import configparser
import copy
import itertools
import pickle
import subprocess
import sys
import typing
from collections import OrderedDict

import numpy as np
import pytest

import replaygrad as rg
from replaygrad import distributions as D
from replaygrad import nn
from replaygrad.utils.data import DataLoader
from replaygrad.utils.data.distributed import DistributedSampler


class Chain(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        for place, layer in enumerate(layers):
            self._modules[str(place)] = layer

    def forward(self, x):
        for layer in self._modules.values():
            x = layer(x)
        return x


def test_the_private_dicts_are_views_of_the_members():
    norm = nn.BatchNorm1d(2, affine=False)
    norm.register_buffer("scratch", rg.zeros(1), persistent=False)
    assert norm._parameters == {"weight": None, "bias": None} and not norm._modules
    assert list(norm._buffers) == ["running_mean", "running_var", "num_batches_tracked", "scratch"]
    norm._parameters["gain"] = gain = nn.Parameter(rg.ones(1))
    norm._buffers["scratch"] = norm._buffers["shift"] = rg.ones(1)
    del norm._buffers["running_var"]
    assert norm.gain is gain and norm.scratch.item() == 1 and "gain" not in norm._buffers
    assert list(norm.state_dict()) == ["gain", "running_mean", "num_batches_tracked", "shift"]
    with pytest.raises(KeyError):
        del norm._modules["gain"]
    with pytest.raises(TypeError, match="must be a Parameter"):
        norm._parameters["gain"] = rg.ones(1)


def test_a_compiled_function_follows_the_private_dicts():
    model, x = copy.deepcopy(Chain(nn.Linear(2, 2), nn.Tanh())), rg.randn(3, 2)
    layers = list(model.children())
    compiled = rg.compile(lambda x: model.forward(x))
    for _ in range(5):
        assert compiled(x).allclose(layers[1](layers[0](x)), atol=1e-6)
    assert compiled.stats().traces == 1
    model._modules["1"] = nn.ReLU()
    assert compiled(x).allclose(layers[0](x).relu(), atol=1e-6)
    del model._modules["0"]
    assert compiled(x).equal(x.relu())


def test_a_compiled_function_loops_over_the_values_of_another_librarys_mapping():
    settings = configparser.ConfigParser()
    settings["terms"] = {"a": "1", "b": "10"}
    terms = settings["terms"]

    @rg.compile
    def total(x):
        for term in terms.values():
            x = x + float(term)
        return x

    assert [total(rg.ones(())).item() for _ in range(5)] == [12] * 5
    assert total.stats().traces == 1
    terms["b"] = "20"
    assert total(rg.ones(())).item() == 22


@pytest.mark.parametrize("name", ["_buffers", "_modules", "_parameters", "cuda", "half", "type"])
def test_a_model_may_use_these_names_for_its_own_members(name):
    model, other, layer = nn.Module(), nn.Module(), nn.Linear(1, 1, bias=False)
    setattr(model, name, layer)
    setattr(other, name, "a setting")
    assert (getattr(model, name), getattr(other, name)) == (layer, "a setting")
    assert list(model.state_dict()) == [f"{name}.weight"]


def test_a_state_dict_can_hold_the_tensors_themselves():
    layer, state = nn.Linear(2, 1), {"epoch": 3}
    assert layer.state_dict(destination=state, prefix="a.", keep_vars=True) is state
    assert list(state) == ["epoch", "a.weight", "a.bias"] and state["a.bias"] is layer.bias


def test_type_converts_a_module_and_cuda_is_refused():
    norm = nn.BatchNorm1d(2).cpu()
    assert norm.type(rg.DoubleTensor).running_var.dtype is rg.float64
    assert norm.type(rg.float32).weight.dtype is rg.float32
    assert norm.num_batches_tracked.dtype is rg.int64
    with pytest.raises(ValueError, match="cuda"):
        norm.cuda()


def test_a_memory_format_changes_nothing():
    layer = nn.Conv2d(2, 3, 2)
    before = layer.weight.clone()
    assert layer.to(memory_format="channels_last") is layer and layer.weight.equal(before)


def test_older_and_shorter_spellings():
    assert nn.DataParallel is nn.parallel.DataParallel
    assert nn.utils.clip_grad_norm is nn.utils.clip_grad_norm_
    older = [name for name in nn.init.__all__ if f"{name}_" in nn.init.__all__]
    assert len(older) == 11
    assert all(getattr(nn.init, name) is getattr(nn.init, f"{name}_") for name in older)
    assert nn.init._calculate_fan_in_and_fan_out(rg.zeros(5, 3, 2, 4)) == (24, 40)


def test_the_private_helpers_of_layers():
    from replaygrad.nn.modules.loss import _Loss, _WeightedLoss
    from replaygrad.nn.modules.utils import _pair, _quadruple, _single

    assert (_single(3), _pair(3), _pair([1, 2]), _quadruple(0)) == ((3,), (3, 3), (1, 2), (0,) * 4)
    assert isinstance(nn.MSELoss(), _Loss) and isinstance(nn.NLLLoss(), _WeightedLoss)


def test_promote_types_is_the_dtype_of_a_sum():
    dtypes = rg.bool, rg.int32, rg.int64, rg.float16, rg.float32, rg.float64
    for first, second in itertools.product(dtypes, repeat=2):
        x, y = (rg.ones(1, dtype=dtype, device="cpu") for dtype in (first, second))
        assert rg.promote_types(first, second) is (x + y).dtype
        assert not (rg.is_complex(x) or x.is_xpu)


@pytest.mark.parametrize(
    ("size", "drop_last", "shares"),
    [
        (7, False, [[0, 3, 6], [1, 4, 0], [2, 5, 1]]),
        (7, True, [[0, 3], [1, 4], [2, 5]]),
        (1, False, [[0], [0], [0]]),
        (0, False, [[], [], []]),
    ],
)
def test_each_rank_gets_an_equal_share(size, drop_last, shares):
    for rank, share in enumerate(shares):
        sampler = DistributedSampler(range(size), 3, rank, shuffle=False, drop_last=drop_last)
        assert (list(sampler), len(sampler)) == (share, len(share))


def test_ranks_agree_on_the_order_of_each_epoch():
    def epoch(number):
        samplers = [DistributedSampler(range(20), 2, rank, seed=5) for rank in (0, 1)]
        for sampler in samplers:
            sampler.set_epoch(number)
        return [x.item() for each in samplers for x in DataLoader(range(20), sampler=each)]

    assert epoch(0) == epoch(0) != epoch(1) and sorted(epoch(1)) == list(range(20))
    with pytest.raises(ValueError, match="pass num_replicas and rank"):
        DistributedSampler(range(3))
    with pytest.raises(ValueError, match="rank"):
        DistributedSampler(range(3), 2, 2)


def test_the_summary_writer_leaves_pytorch_unloaded_but_importable(tmp_path):
    (tmp_path / "torch.py").write_text("print('loaded')")
    (tmp_path / "tensorboardX.py").write_text("""
import contextlib, types
with contextlib.suppress(ImportError):
    import torch
def SummaryWriter(logdir, **options):
    return types.SimpleNamespace(logdir=logdir)
""")
    script = f"""
import sys
from replaygrad.utils.tensorboard import SummaryWriter
sys.path.insert(0, {str(tmp_path)!r})
print(SummaryWriter("runs").log_dir)
import torch
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.split() == ["runs", "loaded"]


def test_the_private_dicts_go_backwards_and_are_copied():
    members = nn.Sequential(*(layers := [nn.ReLU(), nn.Tanh(), nn.ELU()]))._modules
    assert list(reversed(members)) == list(reversed(members.keys())) == ["2", "1", "0"]
    assert list(reversed(members.values())) == layers[::-1]
    kept = members.copy()
    assert next(reversed(members.items())) == members.popitem() == ("2", layers[2])
    assert members.popitem(last=False) == ("0", layers[0])
    assert list(members) == ["1"] and list(kept.values()) == layers


@pytest.mark.parametrize("make", [nn.Sequential, Chain])
def test_assigning_a_private_dict_replaces_the_members(make):
    model, x = make(nn.Linear(1, 1), nn.ReLU()), -rg.ones(1)
    compiled = rg.compile(lambda x: model(x))
    compiled(x)
    model._modules = OrderedDict(b=nn.Tanh(), a=nn.ReLU())
    assert not model.state_dict() and compiled(x).item() == model(x).item() == 0
    model._modules = {"c": model.b}
    assert compiled(x).allclose(x.tanh()) and not hasattr(model, "a")
    with pytest.raises(ValueError, match="name"):
        model._modules = OrderedDict({"a.b": nn.ReLU()})
    model.register_buffer("scratch", x.clone(), persistent=False)
    model._parameters = OrderedDict(gain=nn.Parameter(x))
    model._buffers = {"shift": x.clone(), "scratch": x + 3}
    assert list(model.state_dict()) == ["gain", "shift"] and model.scratch.item() == 2
    assert list(model._modules) == ["c"]


@pytest.mark.parametrize("name", ["_buffers", "_modules", "_parameters"])
def test_a_model_keeps_a_dict_of_its_own_under_these_names(name):
    for own in {}, OrderedDict(), {"rate": 1}, {"x": nn.Parameter(rg.ones(1))}, {"x": nn.ReLU()}:
        model = Chain(nn.Linear(1, 1))
        setattr(model, name, own)
        assert getattr(model, name) is own and list(model.state_dict()) == ["0.weight", "0.bias"]


@pytest.mark.parametrize(
    "count",
    [
        lambda model: len(model._modules),
        lambda model: len(model._modules.values()),
        lambda model: sum(1 for _ in reversed(model._modules.items())),
        lambda model: len(model._modules.copy()),
    ],
)
def test_a_compiled_function_counts_the_members(count):
    model = Chain(nn.ReLU())
    compiled = rg.compile(lambda x: x * count(model))
    assert [compiled(rg.ones(())).item() for _ in range(4)] == [1] * 4
    model.more = nn.Tanh()
    assert compiled(rg.ones(())).item() == 2


@pytest.mark.parametrize(
    ("base", "args"), [(D.Distribution, ()), (D.Categorical, ([0.5, 0.5],)), (D.Uniform, (0, 1))]
)
def test_a_distribution_of_ones_own_sets_its_support(base, args):
    class Own(base):
        def __init__(self):
            self.arg_constraints = {}
            super().__init__(*args)
            self.support = [1, 2]

    assert (Own().support, Own().arg_constraints) == ([1, 2], {})


def test_a_distribution_of_ones_own_may_leave_things_out():
    class Own(D.Distribution):
        arg_constraints = None

        def __init__(self, rate=None):
            self.rate = rate
            super().__init__()

    assert getattr(Own(), "support", None) is None
    Own.arg_constraints = {"rate": D.constraints.positive}
    assert Own().rate is None
    with pytest.raises(ValueError, match="rate"):
        Own(-rg.ones(1))
    for lacking in lambda: Own().support, lambda: D.Beta(2, 1).cdf(0.5):
        with pytest.raises(NotImplementedError, match="has no"):
            lacking()


def test_the_helpers_for_a_distribution_of_ones_own():
    class Own(D.Distribution):
        def __init__(self, loc, scale):
            self.loc, self.scale = D.utils.broadcast_all(loc, scale)
            super().__init__(self.loc.shape)

        @D.utils.lazy_property
        def total(self):
            return (self.loc + self.scale) * factor[0]

    factor, loc = [1], rg.ones(2, dtype=rg.float64, requires_grad=True)
    own = Own(loc, 0.1)
    assert own.scale.tolist() == [0.1, 0.1] and Own(1, 2).loc.dtype is rg.float32
    with rg.no_grad():
        assert own.total is own.total and own.total.requires_grad
    compiled = rg.compile(lambda x, scale: Own(x, scale).total)
    assert [compiled(rg.ones(1), x / 2).item() for x in range(6)] == [1 + x / 2 for x in range(6)]
    factor[0] = 2
    assert compiled(rg.ones(1), 1.0).item() == 4


def test_the_older_names_of_types():
    x = rg.ones(1)
    assert [y.type() for y in (x, x > 0)] == ["torch.FloatTensor", "torch.BoolTensor"]
    assert x.type(x.double().type()).dtype is rg.float64
    try:
        rg.set_default_tensor_type(rg.DoubleTensor)
        assert rg.ones(1).dtype is rg.float64
    finally:
        rg.set_default_tensor_type("torch.FloatTensor")
    assert rg.ones(1).dtype is rg.float32


def test_the_default_device_is_the_cpu():
    for device in "cpu", None:
        rg.set_default_device(device)
        assert rg.get_default_device() == rg.ones(1).device
    assert rg.get_num_interop_threads() == 1


def test_a_required_hyperparameter_must_be_in_each_group():
    from replaygrad.optim.optimizer import Optimizer, required

    weights, defaults = [nn.Parameter(rg.ones(1))], copy.deepcopy({"lr": required})
    assert Optimizer([{"params": weights, "lr": 2}], defaults).param_groups[0]["lr"] == 2
    assert pickle.loads(pickle.dumps(required)) is required
    with pytest.raises(ValueError, match="lr is required"):
        Optimizer(weights, defaults)


def test_the_older_path_of_functional_call():
    call, layer = nn.utils.stateless.functional_call, nn.Linear(1, 1, bias=False)
    assert call(layer, {"weight": rg.full((1, 1), 3.0)}, rg.ones(1)).item() == 3


def test_the_hints_of_the_methods_for_numpy_resolve():
    for method in rg.Tensor.numpy, rg.Tensor.__array__:
        assert typing.get_origin(typing.get_type_hints(method)["return"]) is np.ndarray


def test_trapezoid_takes_a_width_for_each_interval():
    y = rg.tensor([1.0, 3.0, 7.0])
    assert rg.trapezoid(y, dx=rg.tensor([1.0, 2.0])).item() == rg.trapezoid(y, dx=[1, 2]) == 12
    assert rg.trapezoid(y, dx=rg.tensor(2.0).double()).dtype is rg.float32


MISTAKES = {
    "True": lambda: rg.ones(1).to(True),
    "no device 'cuda'": lambda: rg.ones(1).cuda(),
    "always 'cpu'": lambda: rg.set_default_device("gpu"),
    "FloatTensor or DoubleTensor": lambda: rg.set_default_tensor_type(rg.LongTensor),
    "call manual_seed": lambda: rg.set_rng_state(np.zeros(5056, np.uint8)),
    "index.json": lambda: rg.load("."),
    "pad_packed_sequence": lambda: nn.Linear(2, 2)(nn.utils.rnn.pack_sequence([rg.ones(3, 2)])),
    "covariance_matrix is not pos.*scale_tril$": lambda: D.MultivariateNormal([0, 0], -rg.eye(2)),
    "precision_matrix is not pos.*scale_tril$": lambda: D.MultivariateNormal(
        [0, 0], precision_matrix=-rg.eye(2), validate_args=False
    ),
    r"\(A \+ A.mT\) / 2": lambda: D.MultivariateNormal([0, 0], rg.ones(2, 2).triu()),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_is_named(words):
    with pytest.raises((TypeError, ValueError, OSError, rg.linalg.LinAlgError), match=words):
        MISTAKES[words]()
