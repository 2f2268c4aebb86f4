"""Objects of every kind that a user may pickle, and the numbers that each goes on to give.

Run as a script under a release, it writes that release's fixtures into the folder that it is given.
"""

import functools
import inspect
import json
import pickle
import sys
import warnings
from pathlib import Path

import numpy as np

import replaygrad as rg
from layer_cases import CASES
from replaygrad import distributions, nn, optim
from replaygrad.nn import functional as F
from replaygrad.sklearn import MLPClassifier, MLPRegressor
from replaygrad.utils import data
from schedules import SCHEDULES
from test_public_names import MODULES, public

X, LABELS = np.sin(np.arange(48.0)).reshape(12, 4), np.arange(12) % 3
# These hold the tests' own functions and classes.
OWN_SCHEDULES = {"lambda", "callable", "multiplicative", "the user's own"}


def step_of(optimizer=optim.Adam, **options):
    model = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Dropout(0.2), nn.Tanh())
    step = rg.TrainStep(model, F.cross_entropy, optimizer(model.parameters(), lr=0.01), **options)
    step(X, LABELS)
    return step


def descend(model, optimizer):
    def closure():
        optimizer.zero_grad()
        loss = F.cross_entropy(model(X), LABELS)
        loss.backward()
        return loss

    return optimizer.step(closure)


def tensors():
    weight = nn.Conv2d(2, 3, 2).weight
    weight.note = "kept"
    return [weight, rg.tensor(X).T, rg.arange(3), rg.tensor(True), rg.ones(2, requires_grad=True)]


def schedulers():
    found = []
    for name in sorted(SCHEDULES.keys() - OWN_SCHEDULES):
        groups = [{"params": [nn.Parameter(rg.ones(1))]} for _ in range(2)]
        found.append(SCHEDULES[name](optim.lr_scheduler, optim.SGD(groups, lr=0.1, momentum=0.5)))
        advance(found[-1])
    return found


def advance(scheduler):
    scheduler.optimizer.step()
    scheduler.step(*[1.0] * isinstance(scheduler, optim.lr_scheduler.ReduceLROnPlateau))
    return scheduler.get_last_lr()


def callables():
    linear, hooked = nn.Linear(4, 2), nn.Identity()
    # Of the module and its arguments it picks the arguments, and needs no code of the tests'.
    hooked.handle = hooked.register_forward_pre_hook(functools.partial(min, key=callable))
    compiled = [rg.compile(linear), rg.compile(rg.tanh), rg.compile(rg.tensor(X).mul)]
    for function in compiled:
        function(X)
    return [
        *(F.relu, rg.tanh, rg.Tensor.abs, rg.Tensor.exp_, rg.linalg.norm, linear.forward, hooked),
        *(rg.tensor(X).add, functools.partial(F.softmax, dim=1), *compiled),
        *(kind(4, 2) for kind in (nn.RNN, nn.GRU, nn.LSTM, nn.RNNCell, nn.GRUCell, nn.LSTMCell)),
        *(norm(nn.Linear(4, 2)) for norm in (nn.utils.weight_norm, nn.utils.spectral_norm)),
        nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 4, activation=F.silu), 1),
    ]


def loaders():
    rows = data.TensorDataset(rg.tensor(X), rg.tensor(LABELS))
    joined = data.ConcatDataset(data.random_split(rows, [8, 4]))
    return [
        data.DataLoader(rows, 5, shuffle=True, generator=rg.Generator().manual_seed(2)),
        data.DataLoader(joined, None, sampler=data.WeightedRandomSampler(LABELS + 1.0, 3)),
        data.DataLoader(rows, 2, sampler=data.SubsetRandomSampler([1, 4, 7])),
        rg.batches(X, LABELS, batch_size=5, shuffle=True, seed=3),
    ]


def records():
    """What functions return, with no more to it than its contents."""
    step = step_of()
    with rg.profile() as profile:
        step(X, LABELS)
    return [
        *(rg.float64, rg.bool, rg.device("cpu"), rg.Size([2, 3]), rg.max(X, 0), step.stats()),
        step.model.load_state_dict({}, strict=False),
        *(rg.summary(step.model, X), rg.gradient_report(step.model), profile),
        rg.fit(step, (X, LABELS), epochs=1, batch_size=6),
        *(step.optimizer.state_dict(), step.optimizer.param_groups, step.optimizer.state),
        *(rg.finfo(), rg.no_grad(), rg.TraceError("why"), rg.onnx.ExportError("why")),
        rg.ones(1, requires_grad=True).register_hook(abs),
    ]


def objects():
    rg.manual_seed(0)
    model = nn.Linear(4, 3)
    descend(model, lbfgs := optim.LBFGS(model.parameters(), max_iter=2))
    normal = distributions.Normal(rg.tensor(X[0]), 2.0)
    kinds = optim.SGD, optim.Adam, optim.AdamW, optim.RMSprop, optim.Adagrad, optim.Adadelta
    with warnings.catch_warnings(action="ignore"):
        estimators = [
            MLPClassifier((3,), max_iter=2, random_state=0).fit(X, LABELS),
            MLPRegressor(hidden_layer_sizes=3, solver="sgd", max_iter=2, random_state=0).fit(
                X, LABELS
            ),
        ]
    return {
        "tensors": tensors(),
        "layers": [(case.build(rg), case.arrays()) for case in CASES],
        "callables": callables(),
        "steps": [*map(step_of, kinds), step_of(clip_norm=0.1, on_nonfinite="skip")],
        "closures": [(model, lbfgs)],
        "schedulers": schedulers(),
        "estimators": estimators,
        "generators": [rg.Generator().manual_seed(5)],
        "loaders": loaders(),
        "distributions": [
            *(normal, distributions.Independent(normal, 1), distributions.Uniform(0.0, 2.0)),
            *(distributions.Categorical(logits=X), distributions.Bernoulli(0.3)),
        ],
        "records": records(),
    }


USES = {
    "tensors": lambda x: [x, x.requires_grad, x.element_size(), len(vars(x))],
    "layers": lambda pair: pair[0](*pair[1]),
    "callables": lambda function: function(rg.tensor(X, dtype=rg.float32)),
    "steps": lambda step: [step(X, LABELS) for _ in range(3)],
    "closures": lambda pair: [descend(*pair) for _ in range(2)],
    "schedulers": lambda scheduler: [advance(scheduler) for _ in range(3)],
    "estimators": lambda model: model.partial_fit(X, LABELS).loss_curve_,
    "generators": lambda generator: rg.rand(3, generator=generator),
    "loaders": list,
    "distributions": lambda law: law.log_prob(law.sample()),
    "records": lambda record: len(record) if isinstance(record, dict | list | tuple) else 0,
}


def magnitudes(result):
    if isinstance(result, list | tuple):
        return [number for part in result for number in magnitudes(part)]
    return [float(np.abs(result.numpy() if rg.is_tensor(result) else result).sum())]


def outcomes(found):
    """Uses each object, and returns the numbers by kind."""
    rg.manual_seed(1)
    return {kind: magnitudes(list(map(USES[kind], things))) for kind, things in found.items()}


def references():
    """Each public class and function, and the Python methods that each class defines, by path."""
    named = {f"{m.__name__}.{name}": getattr(m, name) for m in MODULES for name in m.__all__}
    methods = {
        f"{path}.{name}": vars(cls)[name]
        for path, cls in named.items()
        if inspect.isclass(cls)
        for name in sorted(public(vars(cls)))
        if inspect.isfunction(vars(cls)[name])
    }
    return {path: thing for path, thing in named.items() if callable(thing)} | methods


def can_pickle(thing):
    try:
        return pickle.loads(pickle.dumps(thing)) is thing
    except (pickle.PicklingError, AttributeError):
        return False


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    saved = pickle.dumps(objects())
    (folder / "objects.pickle").write_bytes(saved)
    (folder / "expected.json").write_text(json.dumps(outcomes(pickle.loads(saved))) + "\n", "utf-8")
    found = {path: thing for path, thing in references().items() if can_pickle(thing)}
    (folder / "references.pickle").write_bytes(pickle.dumps(found))
