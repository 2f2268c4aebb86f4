"""Paths, devices, dtypes and printing are PyTorch's."""

import importlib
import inspect

import pytest
import torch

import replaygrad as rg


@pytest.mark.parametrize("package", ["nn", "optim", "utils.data"])
def test_each_name_is_also_where_pytorch_defines_it(package):
    ours, theirs = (importlib.import_module(f"{top}.{package}") for top in ("replaygrad", "torch"))
    homes = {name: getattr(getattr(theirs, name, None), "__module__", "") for name in ours.__all__}
    homes = {name: home for name, home in homes.items() if home and "._" not in home}
    assert len(homes) > 5
    for name, home in homes.items():
        module = importlib.import_module(home.replace("torch", "replaygrad", 1))
        assert getattr(module, name) is getattr(ours, name)


def test_devices_dtypes_and_the_loaders_arguments_agree():
    def facts(lib):
        places = [lib.device(*args) for args in (("cuda",), ("cuda:1",), ("cuda", 1), ("mps", 0))]
        kinds = lib.half, lib.short, lib.int, lib.uint8, lib.int8, lib.uint32
        arguments = inspect.signature(lib.utils.data.DataLoader.__init__).parameters.values()
        return [
            [(repr(a), str(a), a.type, a.index, [a == b for b in places]) for a in places],
            [(str(k).split(".")[1], k.itemsize, k.is_floating_point) for k in kinds],
            [(lib.iinfo(k).min, lib.iinfo(k).max) for k in kinds[1:]],
            [getattr(lib.finfo(lib.half), x) for x in ("eps", "min", "tiny", "resolution")],
            [(argument.name, argument.kind, argument.default) for argument in arguments],
        ]

    assert facts(rg) == facts(torch)


@pytest.mark.parametrize(
    "options",
    [
        {"precision": 2},
        {"precision": 9, "linewidth": 200},
        {"sci_mode": True},
        {"profile": "short", "threshold": 3, "edgeitems": 1},
    ],
    ids=str,
)
def test_print_options_give_the_same_numbers(options):
    def texts(lib):
        lib.set_printoptions(**options)
        try:
            rows = 0.1, [0.0, 1.0, -20.0], [[0.5, -0.25], [3.0, 70.1]], [1e-6, 1.0], [1.0, 2e4], []
            return [repr(lib.tensor(row)).replace(" ", "") for row in rows]
        finally:
            lib.set_printoptions(profile="default")

    assert texts(rg) == texts(torch)
