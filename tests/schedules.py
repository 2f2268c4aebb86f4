"""Cases of every scheduler, and a run that any library with PyTorch's names can make."""

import math

import numpy as np


class Decay:
    """A callable with state of its own."""

    calls = 0

    def __call__(self, epoch):
        self.calls += 1
        return 1 / self.calls


def own(lib, optimizer):
    class InverseRoot(lib._LRScheduler):
        def __init__(self, optimizer, warmup):
            self.warmup = warmup
            super().__init__(optimizer)

        def get_lr(self):
            count = self.last_epoch + 1
            return [base * min(count / self.warmup, count**-0.5) for base in self.base_lrs]

    return InverseRoot(optimizer, 20)


def named(name, *args, **options):
    return lambda lib, optimizer: getattr(lib, name)(optimizer, *args, **options)


def sequence(milestones, *parts):
    return lambda lib, o: lib.SequentialLR(o, [part(lib, o) for part in parts], milestones)


def chain(*parts):
    return lambda lib, optimizer: lib.ChainedScheduler([part(lib, optimizer) for part in parts])


WARMUP, COSINE = named("LinearLR", 0.1, total_iters=8), named("CosineAnnealingLR", 12, 1e-3)
SCHEDULES = {
    "step": named("StepLR", 7, 0.5),
    "milestones": named("MultiStepLR", [30, 0, 10, 10], 0.5),
    "exponential": named("ExponentialLR", 0.93),
    "constant": named("ConstantLR", 0.25, 20),
    "warm-up": WARMUP,
    "linear to zero": named("LinearLR", 1.0, 0.0, 40),
    "polynomial": named("PolynomialLR", 40, 2.0),
    "cosine": COSINE,
    "restarts": named("CosineAnnealingWarmRestarts", 7),
    "longer restarts": named("CosineAnnealingWarmRestarts", 4, 2, 1e-3),
    "one cycle": named("OneCycleLR", [0.1, 0.05], 50),
    "three phases": named(
        "OneCycleLR", 0.1, None, 5, 10, 0.25, "linear", max_momentum=[0.9, 0.93], three_phase=True
    ),
    "fixed momentum": named("OneCycleLR", 0.1, 60, cycle_momentum=False, div_factor=5),
    "plateau": named("ReduceLROnPlateau", factor=0.5, patience=2, cooldown=3, min_lr=[0, 0.01]),
    "plateau of a score": named("ReduceLROnPlateau", "max", 0.1, 1, 0.2, "abs", eps=1e-5),
    "lambda": named("LambdaLR", [lambda epoch: 0.9**epoch, lambda epoch: np.cos(epoch / 50)]),
    "callable": lambda lib, optimizer: lib.LambdaLR(optimizer, Decay()),
    "multiplicative": named("MultiplicativeLR", lambda epoch: 1 - 1 / (epoch + 5)),
    "warm-up and cosine": sequence([8], WARMUP, COSINE),
    "three in sequence": sequence(
        [5, 30], named("ConstantLR"), named("CosineAnnealingWarmRestarts", 6), named("StepLR", 9)
    ),
    "chain": chain(WARMUP, named("StepLR", 7, 0.5), COSINE),
    "chain in sequence": sequence([20], chain(WARMUP, named("StepLR", 3, 0.9)), COSINE),
    "the user's own": own,
}


class ScheduledRun:
    """Two groups of one parameter each, trained under a schedule."""

    def __init__(self, library, schedule, optimizer="SGD", wrap=lambda f: f):
        self.weights = [library.nn.Parameter(library.tensor(np.array([x]))) for x in (1.0, -2.0)]
        groups = [{"params": self.weights[:1]}, {"params": self.weights[1:], "lr": 0.03}]
        options = {"momentum": 0.5} if optimizer == "SGD" else {}
        self.optimizer = getattr(library.optim, optimizer)(groups, lr=0.1, **options)
        self.scheduler = SCHEDULES[schedule](library.optim.lr_scheduler, self.optimizer)
        self.step = wrap(self.update)

    def update(self):
        self.optimizer.zero_grad()
        sum(weight.sin() for weight in self.weights).sum().backward()
        self.optimizer.step()

    def train(self, epochs):
        """Returns the rates and the weights after each epoch."""
        rows, needs_metric = [], "Plateau" in type(self.scheduler).__name__
        for epoch in epochs:
            self.step()
            self.scheduler.step(*[math.sin(epoch) + 5 / (epoch + 1)] * needs_metric)
            rates = [group["lr"] for group in self.optimizer.param_groups]
            assert rates == self.scheduler.get_last_lr()
            rows.append(rates + [weight.item() for weight in self.weights])
        return rows
