"""Gives each entry a process of its own, which is suspended whenever it is not being asked."""

import os
import pickle
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from contenders import Contender

_WORKER = Path(__file__).with_name("worker.py")
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NPROC")
# These would tie a peer's BLAS to kernels for another CPU.
_UNSET_VARIABLES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
_LOG_LINES = 15
# A process that is stuck in a GPU's driver can outlive even SIGKILL.
EXIT_SECONDS = 1


class WorkerError(Exception):
    """A process could not start, or ended before it replied."""


class DeadlineError(WorkerError):
    """A process had no time left in which to reply."""


class Worker:
    """The driver's handle on one `worker.py`."""

    def __init__(self, contender: Contender, process: subprocess.Popen[bytes], log: Path) -> None:
        self._title = contender.title
        self._process = process
        self._log = log

    def send(self, message: object) -> None:
        """Writes one message to the process."""
        assert self._process.stdin is not None
        # A process that has ended is reported when its reply is read.
        with suppress(BrokenPipeError):
            self._process.stdin.write(pickle.dumps(message))
            self._process.stdin.flush()

    def ask(self, method: str, *arguments: object) -> Any:
        """Resumes the process for one call to its `Stopwatch`."""
        self.request(method, *arguments)
        return self.reply()

    def request(self, method: str, *arguments: object) -> None:
        """Starts such a call. Its `reply` must be read before the next."""
        self.signal(signal.SIGCONT)
        self.send((method, arguments))

    def reply(self, deadline: float | None = None) -> Any:
        """Waits for the result of the call, and kills the process at a `time.monotonic()`."""
        assert self._process.stdout is not None
        patience = None if deadline is None else max(deadline - time.monotonic(), 0)
        if not select.select([self._process.stdout], [], [], patience)[0]:
            self.signal(signal.SIGKILL)
            raise DeadlineError("it was killed at its deadline")
        try:
            reply = pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(None if deadline is None else EXIT_SECONDS)
            lines = self._log.read_text(errors="replace").splitlines()[-_LOG_LINES:]
            summary = f"{self._title} ended with status {self._process.returncode}"
            raise WorkerError("\n".join([summary, *lines])) from None
        # Thread pools spin while they wait for work, which would slow whoever is timed next.
        self.signal(signal.SIGSTOP)
        return reply

    def signal(self, number: int) -> None:
        """Signals the process and those that it started, such as compilers."""
        # macOS answers with PermissionError for a process that has ended.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)


def available_cpus() -> list[int]:
    """Returns the CPUs that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


@contextmanager
def spawn(contender: Contender, python: str, threads: int, cold: bool) -> Iterator[Worker]:
    """Starts a worker under the given interpreter, and ends it on leaving.

    A cold one gets no code compiled by an earlier run, which would shorten its first step.
    """

    def isolate() -> None:
        # With a group of its own, a suspended worker is hung up by the system if the driver dies.
        os.setpgrp()
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, available_cpus()[:threads])

    with tempfile.TemporaryDirectory(prefix="replaygrad-bench-") as scratch:
        log = Path(scratch, "log")
        variables = environment(contender, threads)
        if cold:
            variables["TORCHINDUCTOR_CACHE_DIR"] = scratch
        try:
            with log.open("wb") as stderr:
                process = subprocess.Popen(
                    [python, _WORKER],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=stderr,
                    env=variables,
                    preexec_fn=isolate,
                )
        except OSError as error:
            raise WorkerError(f"cannot run {python}: {error.strerror}") from error
        worker = Worker(contender, process, log)
        try:
            worker.send((contender.framework, threads))
            yield worker
        finally:
            worker.signal(signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=EXIT_SECONDS)


def environment(contender: Contender, threads: int) -> dict[str, str]:
    """Returns the environment variables of a contender's process."""
    variables = {
        **{name: value for name, value in os.environ.items() if name not in _UNSET_VARIABLES},
        **dict.fromkeys(_THREAD_VARIABLES, str(threads)),
        "JAX_ENABLE_COMPILATION_CACHE": "false",
        # JAX would take three quarters of a GPU's memory from the other contenders.
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        # Whatever a framework asks of them, NVIDIA's libraries then keep all the bits of float32.
        "NVIDIA_TF32_OVERRIDE": "0",
    }
    if contender.device == "cpu":
        variables["JAX_PLATFORMS"] = "cpu"
    if contender.tuning is not None:
        variables["REPLAYGRAD_GPU_TUNING"] = contender.tuning
    if contender.instruction_set:
        variables["REPLAYGRAD_ISA"] = contender.instruction_set
    return variables
