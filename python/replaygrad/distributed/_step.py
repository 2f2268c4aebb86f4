"""`DataParallelStep`: what the ranks say to each other around the two halves of a step."""

import functools
import threading
from collections.abc import Callable, Collection
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._compile.compiled import Stats
from .._tensors.generators import stream
from .._tensors.tensor import Tensor
from .._training.step import StepParts
from ..nn import Module
from ..optim import Optimizer
from ._halves import Receiver, Sender
from ._losses import Denominator, check_denominator
from ._message import FAILED, HASH, HASH_BITS, OUTDATED, PRECISION, TOUCHED, Message, OutdatedError
from ._precision import PrecisionCheck, flags
from ._ranks import Ranks
from ._replica import Replica, broadcast, compare_forms, compare_values


class DataParallelStep(StepParts):
    """`TrainStep` across the ranks of an mpi4py communicator, by default `MPI.COMM_WORLD`.

    Every rank makes one, which gives them all the weights, buffers and optimizer state of rank 0.
    Then every rank calls `step(x, y)` with its own rows, which may be none, and gets the loss of
    the joined batch. An error on one rank raises on all, with nothing changed.

    The library's losses, as functions, modules or partials, are weighed by what they divide by. So
    is a function that returns one of them, or the `mean()` of its rows' terms. For any other,
    `denominator` says what that is: "rows" for a mean in which each row of the target counts alike,
    "none" for a sum, or a function of (output, target) that returns it. `clip_norm` and
    `on_nonfinite` are those of `TrainStep`, and apply to the joined batch.
    """

    def __init__(
        self,
        model: Module,
        loss_fn: Callable[..., Tensor],
        optimizer: Optimizer,
        comm: Any = None,
        *,
        clip_norm: float | None = None,
        on_nonfinite: Literal["raise", "skip"] = "raise",
        denominator: Denominator = None,
    ) -> None:
        def take_parts() -> None:
            self._take_parts("DataParallelStep", model, loss_fn, optimizer, clip_norm, on_nonfinite)
            check_denominator(loss_fn, denominator)

        self._ranks = Ranks(comm)
        self._ranks.together(take_parts)
        self._replica = Replica(self.model, loss_fn, optimizer)
        self._denominator = denominator
        self._precision = PrecisionCheck(self._ranks)
        self._lock = threading.Lock()
        self._written: set[str] = set()
        self.broadcast()

    @property
    def comm(self) -> Any:
        """The communicator."""
        return self._ranks.comm

    def broadcast(self) -> None:
        """Gives every rank the weights, buffers, optimizer state and hyperparameters of rank 0, as
        after rank 0 alone has loaded a checkpoint. Every rank must call it."""
        with self._lock:
            self._compare_forms()
            broadcast(self._ranks, self._replica)
            self._lay_out()

    def stats(self) -> tuple[Stats, Stats]:
        """Returns this rank's statistics of the two compiled halves: gradients, and update."""
        return self._send.stats(), self._receive.stats()

    def explain(self) -> str:
        """Returns this rank's graphs and plans of the two compiled halves, as text."""
        return f"{self._send.explain()}\n\nafter the all-reduce\n\n{self._receive.explain()}"

    def __call__(self, *batch: Any) -> Tensor:
        if _core.is_tracing():
            raise _core.TraceError(
                "a DataParallelStep talks to other ranks, which a replay would not do; call it "
                "outside the function"
            )
        with self._lock:
            random = stream(None).state()
            start = random._snapshot()
            try:
                while not self._exchange(batch):
                    random.copy_(start)
                return self._update()
            except BaseException as error:
                random.copy_(start)
                if not isinstance(error, FloatingPointError):
                    raise
                return self._on_nonfinite(error)

    def __reduce__(self) -> tuple[object, ...]:
        raise TypeError(
            "a DataParallelStep belongs to its ranks and cannot be copied; save the state_dict() "
            "of the model and of the optimizer"
        )

    def _compare_forms(self) -> None:
        kind = "a function" if callable(self._denominator) else self._denominator
        limit = self.clip_norm and float(self.clip_norm)
        options = f"clip_norm={limit}, on_nonfinite={self.on_nonfinite}, denominator={kind}"
        compare_forms(self._ranks, self._replica, options)

    def _lay_out(self) -> None:
        self._message = self._ranks.together(lambda: Message(self._replica, self._written))
        self._send = Sender(self._replica, self._denominator, self._message.places)
        self._receive = Receiver(self._replica, self.clip_norm, self._message.places)
        # The slots that the last step filled, and the tensors' version when last known equal.
        self._sent = b""
        self._version = self._message.version()

    def _exchange(self, batch: tuple[Any, ...]) -> bool:
        """Adds up the ranks' messages. If one had no room, makes a new one and returns False.

        The size of the message changes only here, on all ranks at once, so whatever a rank has done
        to its model, the all-reduce matches.
        """
        message, ranks = self._message, self._ranks
        control = message.control
        control.fill(0)
        error: BaseException | None = None
        written: Collection[str] = ()
        plans: list[_core.Plan] = []
        try:
            control[TOUCHED] = message.version() != self._version
            control[HASH:] = _bits(hash(tuple([x for _, _, x in self._replica.hyperparameters()])))
            self._send(*batch)
            plans.append(self._send.latest)
            if self._sent:
                plans.append(self._receive.get_ready(self._sent))
            control[PRECISION:HASH] = flags(plans)
        except OutdatedError as outdated:
            control[OUTDATED], written = 1, outdated.written
        except BaseException as caught:
            control[FAILED], error = 1, caught
        ranks.add_up(message.array)

        words = control.tolist()
        if words[FAILED]:
            ranks.raise_any(error)
        if words[OUTDATED]:
            self._written.update(*ranks.gather(written))
            self._compare_forms()
            compare_values(ranks, self._replica, self._written)
            self._lay_out()
            return False
        self._precision.check_sums(words[PRECISION:HASH], plans)
        if words[TOUCHED] or not set(words[HASH:]) <= {0, ranks.size}:
            compare_values(ranks, self._replica, self._written)
        return True

    def _update(self) -> Tensor:
        sent = self._message.senders.astype(bool).tobytes()
        if not any(sent):
            raise ValueError(
                "DataParallelStep: no rank has rows that give a gradient; skip empty batches"
            )
        if sent != self._sent:
            plan = self._ranks.together(lambda: self._receive.get_ready(sent))
            # An optimizer may have products too.
            self._precision.compare([self._send.latest, plan])
            self._sent = sent
        # Should this rank alone be interrupted here, the next step compares the weights.
        self._version = -1
        loss: Tensor = self._receive(sent)
        self._version = self._message.version()
        return loss


@functools.lru_cache(maxsize=8)
def _bits(number: int) -> NDArray[np.uint8]:
    """Returns the low bits of a hash. The ranks agree on it if each bit adds up to 0 or to all."""
    octets = np.frombuffer(number.to_bytes(8, "little", signed=True), np.uint8)
    return np.unpackbits(octets, count=HASH_BITS)
