"""At any limit on memory, a long trace, compile or tape works or raises MemoryError."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")

# Each limit gets a fork of one warm process, which prints how the attempt ended.
SWEEP = """
import gc, os, resource, sys
import replaygrad as rg

rg.set_num_threads(1)
cell, weight = rg.nn.LSTMCell(4, 4), rg.ones(4, requires_grad=True)

def recurrent(x):
    state = None
    for step in x:
        state = cell(step, state)
    total = state[0].sum()
    total.backward()
    return total.detach()

def chain(x):
    y = weight
    for _ in range(20 * len(x)):
        y = y * 1.0001
    y.sum().backward()
    return y.detach().sum()

def product(x):
    square = rg.ones(len(x), len(x))
    return (square @ square).sum()

function, is_compiled, length, *spares = sys.argv[1:]
function = rg.compile(globals()[function]) if is_compiled == "True" else globals()[function]
expected = function(rg.ones(2, 1, 4)).item()
for spare in map(int, spares):
    if not (child := os.fork()):
        rg.set_num_threads(4)
        x = rg.ones(int(length), 1, 4)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (spare << 10), resource.RLIM_INFINITY))
        try:
            function(x)
            outcome = "ran"
        except MemoryError:
            outcome = "refused"
        gc.collect()
        if spare < 8 << 10:
            resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
        assert function(rg.ones(2, 1, 4)).item() == expected
        function(rg.ones(3, 1, 4))
        print(outcome, flush=True)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0, f"with {spare} KiB to spare"
"""


def outcomes(*arguments):
    command = [sys.executable, "-c", SWEEP, *map(str, arguments)]
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and "panicked" not in done.stderr, done.stderr
    return done.stdout.split()


@pytest.mark.parametrize("is_compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("function", ["recurrent", "chain"])
def test_long_work_is_refused_at_any_limit_and_short_work_goes_on(function, is_compiled):
    spares = [0, *(int(500 * 1.5**power) for power in range(16))]
    found = outcomes(function, is_compiled, 400, *spares)
    assert (found[0], found[-1]) == ("refused", "ran")


def test_workers_that_have_no_room_to_start_leave_their_tasks_to_the_caller():
    assert outcomes("product", False, 200, *range(1900, 7000, 60))[-1] == "ran"
