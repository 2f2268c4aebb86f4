"""Lists the ways of running a piece of work that the benchmarks compare, one for each column."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ParamSpec, TypeVar

from layers import Array, Burgers, Conv2d
from products import Product
from workloads import Workload

P = ParamSpec("P")
T = TypeVar("T")

# Takes a NumPy batch and returns its loss, or takes all batches and returns a loss for each.
Train = Callable[[Array, Array], float | list[float]]
# Takes a NumPy batch and returns the model's output for it.
Predict = Callable[[Array], Array]


@dataclass(frozen=True)
class Contender:
    """A framework in one mode.

    The module `runner_<framework>` does the work, and is imported only in the process that runs
    it: see `worker.py` for the functions that it defines.
    """

    title: str
    framework: str
    compiled: bool = False
    once_a_step: bool = True
    # In place of the run's threads, and of the best instruction set that the CPU has.
    threads: int | None = None
    instruction_set: str | None = None
    # "medium" is that setting in replaygrad, and autocast to bfloat16 in PyTorch.
    precision: str = "highest"
    # "gpu" is the one that the framework finds. Batches still start in the CPU's memory.
    device: str = "cpu"
    # Whether PyTorch replays the whole step as a CUDA graph.
    graphed: bool = False
    # In place of the run's `REPLAYGRAD_GPU_TUNING`.
    tuning: str | None = None

    @property
    def is_exact(self) -> bool:
        """Whether its products keep all the bits of their operands."""
        return self.precision == "highest"

    @property
    def is_peer(self) -> bool:
        """Whether it is one of those that replaygrad is compared with."""
        return self.framework != "replaygrad"


@dataclass(frozen=True)
class Entry:
    """What one process times: a contender on a workload, in one form."""

    contender: Contender
    workload: Workload
    channels_last: bool = False
    # Whether the first derivatives of a residual come from `jvp` rather than `vjp`.
    forward_mode: bool = False
    inference: bool = False

    @property
    def form(self) -> str:
        """A short mark for a form other than the plain one."""
        return "NHWC" if self.channels_last else "jvp" if self.forward_mode else ""


@dataclass(frozen=True)
class ProductEntry:
    """What one process times: a contender on a matrix product."""

    contender: Contender
    product: Product
    form: str = ""


@dataclass(frozen=True)
class FamilyEntry:
    """What one process times: a contender on a model of `families.py`."""

    contender: Contender
    name: str
    channels_last: bool = False
    # The batch of a forward pass, or None for a training step.
    rows: int | None = None

    @property
    def form(self) -> str:
        """A short mark for a form other than the plain one."""
        return "NHWC" if self.channels_last else ""


AnyEntry = Entry | ProductEntry | FamilyEntry

OURS = Contender("replaygrad", "replaygrad", compiled=True)
OURS_MEDIUM = Contender("replaygrad medium", "replaygrad", compiled=True, precision="medium")
OURS_EAGER = Contender("replaygrad eager", "replaygrad")
TORCH = Contender("PyTorch eager", "torch")
TORCH_COMPILE = Contender("torch.compile", "torch", compiled=True)
JAX = Contender("JAX jit", "jax", compiled=True)
JAX_SCAN = Contender("JAX lax.scan", "jax", compiled=True, once_a_step=False)
ONNX_RUNTIME = Contender("ONNX Runtime", "onnxruntime", compiled=True)
NUMPY = Contender("NumPy", "numpy")
OURS_GPU = Contender("replaygrad GPU", "replaygrad", compiled=True, device="gpu")
OURS_CPU = Contender("replaygrad CPU", "replaygrad", compiled=True)
TORCH_GPU = Contender("PyTorch eager", "torch", device="gpu")
TORCH_GRAPHS = Contender("CUDA graphs", "torch", device="gpu", graphed=True)
JAX_GPU = Contender("JAX jit", "jax", compiled=True, device="gpu")

CONTENDERS = {
    "replaygrad": OURS,
    "replaygrad-eager": OURS_EAGER,
    "torch": TORCH,
    "torch-compile": TORCH_COMPILE,
    "jax": JAX,
    "jax-scan": JAX_SCAN,
    "onnxruntime": ONNX_RUNTIME,
}


def synchronized(function: Callable[P, T], wait: Callable[[], object] | None) -> Callable[P, T]:
    """Returns a function that ends only when its device is idle. The CPU has no `wait`."""
    if wait is None:
        return function

    def call(*arguments: P.args, **options: P.kwargs) -> T:
        result = function(*arguments, **options)
        wait()
        return result

    return call


def title(entry: AnyEntry) -> str:
    """Names an entry in a message."""
    return f"{entry.contender.title} {entry.form}".strip()


def entries(contender: Contender, workload: Workload, inference: bool = False) -> list[Entry]:
    """Gives a peer an entry for each form that could be its best. replaygrad picks its own."""
    plain = Entry(contender, workload, inference=inference)
    if contender.is_peer and workload.has(Conv2d):
        if not contender.once_a_step:
            # In JAX 0.10, `cnn` takes over ten times as long a step inside `lax.scan` as outside.
            return []
        return [plain, Entry(contender, workload, channels_last=True, inference=inference)]
    if contender.is_peer and contender.compiled and workload.has(Burgers):
        return [plain, Entry(contender, workload, forward_mode=True)]
    return [plain]
