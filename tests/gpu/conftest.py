"""These tests need an adapter, and a software one will do. Without any they skip, unless
`REPLAYGRAD_REQUIRE_GPU=1` makes that a failure."""

import os

import pytest

import replaygrad as rg

os.environ.setdefault("REPLAYGRAD_GPU_SOFTWARE", "1")


@pytest.fixture(autouse=True)
def _adapter():
    try:
        rg.gpu.info()
    except rg.DeviceError as error:
        stop = pytest.fail if os.environ.get("REPLAYGRAD_REQUIRE_GPU") == "1" else pytest.skip
        stop(str(error))
