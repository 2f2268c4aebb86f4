"""Every test starts from the same random state. Helpers beside this file import by name."""

import pytest

import replaygrad as rg

pytest.register_assert_rewrite("op_table")


@pytest.fixture(autouse=True)
def _seeded() -> None:
    rg.manual_seed(0)
