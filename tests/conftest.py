"""Every test starts from the same random state. Helpers beside this file import by name."""

import pytest

import replaygrad as rg

pytest.register_assert_rewrite("op_table")


@pytest.fixture(autouse=True)
def _seeded() -> None:
    rg.manual_seed(0)


@pytest.fixture
def restored_threads():
    before = rg.get_num_threads()
    yield
    rg.set_num_threads(before)


@pytest.fixture
def two_threads(restored_threads):
    rg.set_num_threads(2)


@pytest.fixture
def restored_precision():
    yield
    rg.set_float32_matmul_precision("highest")
