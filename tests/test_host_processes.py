"""Compiled steps in other people's processes: pools, notebooks, interrupts and tight memory."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import replaygrad as rg
from replaygrad import nn, optim
from replaygrad.nn import functional as F

X = np.random.default_rng(0).standard_normal((256, 64)).astype(np.float32)
Y = np.arange(256) % 4
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
pytestmark = [
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
    pytest.mark.usefixtures("two_threads"),
]


def make_step(dropout=0.0, loss_fn=F.cross_entropy):
    rg.manual_seed(0)
    layers = nn.Linear(64, 256), nn.BatchNorm1d(256), nn.Dropout(dropout), nn.Linear(256, 4)
    model = nn.Sequential(*layers)
    return rg.TrainStep(model, loss_fn, optim.Adam(model.parameters()))


def train(step, count=3):
    for _ in range(count):
        step(X, Y)
    states = step.model.state_dict(), *step.optimizer.state_dict()["state"].values()
    return b"".join(tensor.numpy().tobytes() for state in states for tensor in state.values())


def run_script(source):
    command = [sys.executable, "-c", textwrap.dedent(source)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("threads", [1, 2, 6])
def test_the_bits_are_the_same_on_any_threads_and_across_a_resume(threads, tmp_path):
    expected, first = train(make_step(0.5), 4), make_step(0.5)
    rg.set_num_threads(threads)
    train(first, 2)
    states = [first.model.state_dict(), first.optimizer.state_dict(), rg.get_rng_state()]
    rg.save(states, tmp_path / "run")
    second, (model, optimizer, random_state) = make_step(0.5), rg.load(tmp_path / "run")
    second.model.load_state_dict(model)
    second.optimizer.load_state_dict(optimizer)
    rg.set_rng_state(random_state)
    assert train(second, 2) == expected


@pytest.mark.parametrize("method", [pytest.param("fork", marks=needs_fork), "spawn"])
def test_a_pool_of_processes_goes_on_training(method):
    step = make_step()
    train(step)
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.apply_async(train, [step]).get(60) == train(step)


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_joblib_runs_steps(backend):
    pytest.importorskip("joblib")
    run_script(f"""
        import copy, joblib, numpy as np, replaygrad as rg
        model = rg.nn.Linear(2, 1)
        step = rg.TrainStep(model, rg.nn.MSELoss(), rg.optim.Adam(model.parameters()))
        def train(step):
            return [step(np.eye(2), np.ones((2, 1))).item() for _ in range(3)]
        train(step)
        jobs = [joblib.delayed(train)(copy.deepcopy(step)) for _ in range(2)]
        assert joblib.Parallel(2, backend={backend!r})(jobs) == [train(step)] * 2
    """)


def test_a_notebook_may_redefine_things_between_cells(tmp_path, monkeypatch):
    pytest.importorskip("IPython")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    run_script("""
        from IPython.core.interactiveshell import InteractiveShell
        shell = InteractiveShell.instance()
        def cell(source):
            done = shell.run_cell(source, store_history=True)
            return done.error_in_exec or done.result
        cell("import replaygrad as rg; beta = 2; x = rg.ones(())")
        cell("def helper(x): return x + 1")
        cell("@rg.compile\\ndef step(x): return helper(x) * beta")
        assert [cell("step(x).item()"), cell("step(x).item()")] == [4, 4]
        assert cell("beta = 3\\nstep(x).item()") == 6
        assert cell("def helper(x): return x + 2\\nstep(x).item()") == 9
        assert cell("step.stats().traces") == 3
        assert isinstance(cell("del beta\\nstep(x)"), NameError)
        error = cell("beta = 1\\ndef helper(x): return x.tolist()\\nstep(x)")
        assert "def helper(x): return x.tolist()" in str(error), error
    """)


def test_two_threads_trace_two_steps_at_once():
    barrier = threading.Barrier(2, timeout=20)
    meet = barrier.wait

    def loss_fn(out, y):
        meet()
        return F.cross_entropy(out, y)

    steps = [make_step(loss_fn=loss_fn) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(train, steps)) == [train(make_step())] * 2


def test_threads_that_meet_an_untraced_step_trace_it_once():
    step = make_step(loss_fn=lambda out, y: time.sleep(0.05) or F.cross_entropy(out, y))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(train, [step] * 3))
    assert (train(step, 0), step.stats().traces) == (train(make_step(), 9), 1)


@needs_fork
def test_a_child_forked_during_another_threads_trace_can_trace_that_step():
    tracing, forked = threading.Event(), threading.Event()
    announce, wait, parent = tracing.set, forked.wait, os.getpid()

    def loss_fn(out, y):
        if os.getpid() == parent:
            announce(), wait(20)
        return F.cross_entropy(out, y)

    expected, step = train(make_step()), make_step(loss_fn=loss_fn)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(train(step) != expected)
    )
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(train, step)
        tracing.wait(20)
        child.start()
        forked.set()
        child.join(20)
        child.kill()
        assert (child.exitcode, future.result()) == (0, expected)


@pytest.mark.skipif(sys.platform == "win32", reason="needs interval timers")
def test_interrupts_at_any_time_leave_whole_steps_and_a_working_tracer():
    train(make_step(0.5))
    expected, twin = [], make_step(0.5)
    start = time.perf_counter()
    expected += [train(twin, 0), train(twin, 1), train(twin, 1)]
    duration = time.perf_counter() - start
    before, profiler = signal.signal(signal.SIGALRM, signal.default_int_handler), sys.getprofile()
    # Python reports an interrupt that lands in a finaliser, and goes on.
    hook, sys.unraisablehook = sys.unraisablehook, lambda _: None
    try:
        for delay in np.random.default_rng(0).uniform(1e-5, duration, 100):
            step = make_step(0.5)
            with contextlib.suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, delay)
                step(X, Y), step(X, Y)
                signal.setitimer(signal.ITIMER_REAL, 0)
            assert rg.is_grad_enabled() and sys.getprofile() is profiler
            assert train(step, 2 - expected.index(train(step, 0))) == expected[2]
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
        sys.unraisablehook = hook


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS and /proc")
@pytest.mark.parametrize("is_traced", [False, True])
def test_a_failed_allocation_changes_nothing(is_traced):
    run_script(f"""
        import resource, numpy as np, pytest, replaygrad as rg
        rg.set_num_threads(1)
        norm = rg.nn.BatchNorm1d(1)
        optimizer = rg.optim.Adam(norm.parameters())
        @rg.compile
        def step(x):
            optimizer.zero_grad()
            out = norm(x + rg.rand(1))
            out.square().mean().backward()
            optimizer.step()
            return out.detach() + out.detach().T
        def state():
            tensors = *norm.state_dict().values(), norm.weight.grad, rg.get_rng_state()
            moments = optimizer.state[norm.weight].values()
            return [tensor.tolist() for tensor in (*tensors, *moments)]
        x = np.linspace(0, 1, 5000)[:, None]
        kept = step(x if {is_traced} else x[:4])
        before, limits = state(), resource.getrlimit(resource.RLIMIT_AS)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (30 << 20), limits[1]))
        with pytest.raises(MemoryError):
            step(x)
        assert state() == before
        resource.setrlimit(resource.RLIMIT_AS, limits)
        step(x)
        assert norm.num_batches_tracked.item() == 2
    """)


def test_idle_workers_use_no_processor_time():
    run_script("""
        import time, replaygrad as rg
        rg.set_num_threads(4)
        rg.compile(lambda x: x @ x)(rg.ones(512, 512))
        time.sleep(0.3)
        start = time.process_time()
        time.sleep(0.3)
        assert time.process_time() - start < 0.03
    """)


def test_subnormals_survive_in_the_caller():
    step, tiny = make_step(), sys.float_info.min
    for labels in [Y, Y + 4] * 2:
        with contextlib.suppress(IndexError):
            step(X, labels)
        step.model(X)
        assert (tiny / 4 * 4).hex() == tiny.hex()


def test_batch_norm_statistics_move_once_a_call():
    norm, x = nn.BatchNorm1d(64).double(), X[:4].astype(np.float64)
    compiled = rg.compile(norm)
    for calls in range(1, 12):
        compiled(x)
        kept = 0.9**calls
        variance = kept + (1 - kept) * x.var(0, ddof=1)
        np.testing.assert_allclose(norm.running_mean.numpy(), (1 - kept) * x.mean(0), rtol=1e-10)
        np.testing.assert_allclose(norm.running_var.numpy(), variance, rtol=1e-10)
    with pytest.raises(ValueError, match=r"(?i)batch"):
        compiled(x[:1])
    assert compiled.stats().traces == 1
