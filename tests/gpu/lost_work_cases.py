"""What must hold when the driver drops work. `test_gpu_lost_work.py` runs these on a lossy one."""

import contextlib
import ctypes
import os

import pytest
from gpu_training_support import X, Y, bits_of, counted, linear_step, stateful_step

import replaygrad as rg

ALL = 10**9


@contextlib.contextmanager
def dropping(count=ALL, after=0, copies=False):
    driver = ctypes.CDLL(os.environ["LOSSY_DRIVER"])
    names = "dispatches_to_drop", "dispatches_to_keep", "drops_copies"
    variables = [ctypes.c_int.in_dll(driver, name) for name in names]
    for variable, value in zip(variables, (count, after, copies), strict=True):
        variable.value = value
    try:
        yield
    finally:
        for variable in variables:
            variable.value = 0


def fails():
    return pytest.raises(rg.DeviceError, match="dropped work")


def a_step_that_loses_any_one_dispatch_changes_nothing():
    step = stateful_step("gpu")
    step(X, Y)
    dispatches = counted(lambda: step(X, Y)).dispatches
    before = bits_of(step)
    for position in range(dispatches):
        with dropping(1, after=position), fails():
            step(X, Y)
        assert bits_of(step) == before


def a_lost_step_can_be_repeated():
    def train(lost_at, copies):
        step = linear_step("gpu")
        rg.gpu.synchronize()
        for count in range(14):
            step.optimizer.param_groups[0]["lr"] = 0.01 * (count + 1)
            if count == lost_at:
                with dropping(copies=copies), fails():
                    step(X, Y)
            step(X, Y)
        return bits_of(step)

    expected = train(None, False)
    for lost_at in 0, 1, 12:
        assert train(lost_at, False) == train(lost_at, True) == expected


def a_function_without_checks_or_results_proves_itself_too():
    total = rg.zeros(5, device="gpu")
    add = rg.compile(lambda: [total.add_(1), None][1])
    add()
    with dropping(), fails():
        add()
    add()
    assert total.tolist() == [2] * 5


def a_lost_eager_result_is_never_read():
    x = rg.tensor([1.0, 2.0], device="gpu")
    rg.gpu.synchronize()
    for copies in False, True:
        with dropping(copies=copies):
            lost = x.exp()
            with fails():
                lost.tolist()
        for use in lost.tolist, lambda: lost + 1, lambda: rg.compile(rg.neg)(lost):  # noqa: B023
            with fails():
                use()
        assert x.exp().log().tolist() == pytest.approx([1, 2])


def a_loss_reaches_what_was_computed_from_it_many_submissions_later():
    y = x = rg.tensor([1.0, 2.0], device="gpu")
    with dropping(1, after=70), fails():
        for _ in range(2000):
            y = y + x
        y.tolist()
    assert x.tolist() == [1, 2]


def a_lost_upload_is_never_read():
    with dropping(0, copies=True):
        x = rg.tensor([1.0, 2.0], device="gpu")
        with fails():
            rg.gpu.synchronize()
    rg.gpu.synchronize()
    with fails():
        x.tolist()


def a_lost_write_stands_until_all_of_the_tensor_is_written():
    x = rg.ones(4, device="gpu")
    rg.gpu.synchronize()
    with dropping(), fails():
        x[0] = 2
        rg.gpu.synchronize()
    with fails():
        x[1] = 3
        x.tolist()
    assert x.copy_(rg.arange(4.0)).tolist() == [0, 1, 2, 3]


def a_lost_check_does_not_pass():
    logits = rg.zeros(2, 3, device="gpu")
    rg.gpu.synchronize()
    with dropping(), fails():
        rg.nn.functional.cross_entropy(logits, rg.tensor([0, 7], device="gpu"))


CASES = [case for name, case in list(globals().items()) if name.startswith("a_")]
