"""Weights move to and from PyTorch unchanged, and loaders give PyTorch's batches."""

import collections
import io

import numpy as np
import pytest
import safetensors.torch
import torch

import replaygrad as rg


def network(nn):
    return nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(36, 5))


def listed(value):
    if hasattr(value, "tolist"):
        return str(value.dtype).split(".")[1], value.tolist()
    if isinstance(value, dict):
        return {key: listed(item) for key, item in value.items()}
    return type(value)(map(listed, value)) if isinstance(value, list | tuple) else value


def test_pytorch_reads_our_weights(tmp_path):
    ours, theirs, x = network(rg.nn), network(torch.nn), torch.randn(3, 2, 5, 5)
    ours(x.numpy())
    rg.save(ours.state_dict(), tmp_path / "weights")
    theirs.load_state_dict(safetensors.torch.load_file(tmp_path / "weights"))
    assert listed(theirs.state_dict()) == listed(ours.state_dict())
    expected = theirs.eval()(x).detach().numpy()
    np.testing.assert_allclose(ours.eval()(x.numpy()).numpy(), expected, atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_we_read_pytorchs_weights(dtype, tmp_path):
    ours, theirs = network(rg.nn), network(torch.nn).to(dtype)
    safetensors.torch.save_file(theirs.state_dict(), tmp_path / "weights")
    ours.load_state_dict(rg.load(tmp_path / "weights"))
    assert listed(ours.state_dict()) == listed(theirs.float().state_dict())


each_format = pytest.mark.parametrize("is_zip", [True, False])


def through_file(obj, is_zip=True, **options):
    torch.save(obj, file := io.BytesIO(), _use_new_zipfile_serialization=is_zip, **options)
    return rg.load(io.BytesIO(file.getvalue()))


@each_format
@pytest.mark.parametrize("protocol", [2, 5])
def test_we_read_the_dtypes_and_views_of_torch_save(is_zip, protocol):
    names = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64"
    for name in names.split() + ["uint16", "uint32", "uint64"] * is_zip:
        x = (torch.rand(2, 3, 4, 5) * 100).to(getattr(torch, name))
        views = [x[1, 2], x, x.permute(2, 0, 3, 1), x[:, 1:, ::2, 3], x[0, 0, 0, 1], x[:0]]
        views += [x[0, :, :1].expand(2, 3, 4, 5), x.unfold(3, 3, 1), x.diagonal(0, 1, 2)]
        views += [x.contiguous(memory_format=torch.channels_last)]
        for found, view in zip(
            through_file(views, is_zip, pickle_protocol=protocol), views, strict=True
        ):
            assert (found.shape, found.tolist()) == (view.shape, view.tolist())


@each_format
def test_we_read_parameters_and_plain_values(is_zip):
    noted, plain = torch.nn.Parameter(torch.ones(2)), torch.ones(1, requires_grad=True)
    noted.note = plain.note = "dropped"
    values = [{1}, b"\xff", collections.Counter([2]), torch.Size([2]), None, 0.5]
    found = through_file([noted, plain, values, torch.device("cuda:1"), torch.int32], is_zip)
    assert [(type(x), x.requires_grad, x.tolist()) for x in found[:2]] == [
        (rg.nn.Parameter, True, [1, 1]),
        (rg.Tensor, True, [1]),
    ]
    assert found[2:] == [values, rg.device("cuda:1"), rg.int32]


def test_we_read_an_archive_with_no_checksums():
    torch.serialization.set_crc32_options(False)
    try:
        assert through_file(torch.arange(3)).tolist() == [0, 1, 2]
    finally:
        torch.serialization.set_crc32_options(True)


@pytest.mark.parametrize("name", ["Adam", "AdamW", "RMSprop"])
def test_training_goes_on_from_pytorchs_checkpoint(name):
    def start(lib):
        model = lib.nn.Linear(3, 2)
        return model, getattr(lib.optim, name)(model.parameters(), lr=0.1)

    def train(lib, model, optimizer):
        for _ in range(3):
            optimizer.zero_grad()
            model(lib.arange(3.0)).square().sum().backward()
            optimizer.step()
        return model.weight.detach().numpy()

    ours, theirs = start(rg), start(torch)
    train(torch, *theirs)
    for part, state in zip(ours, through_file([x.state_dict() for x in theirs]), strict=True):
        part.load_state_dict(state)
    np.testing.assert_allclose(train(rg, *ours), train(torch, *theirs), atol=1e-5)


@each_format
@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: torch.nn.Linear(1, 1), "torch.nn.modules.linear.Linear"),
        (lambda: torch.ones(1, dtype=torch.complex64), "ComplexFloatStorage"),
        (lambda: torch.ones(1).to(torch.float8_e5m2), "float8_e5m2"),
        (lambda: torch.ones(1).to_sparse(), "sparse"),
    ],
)
def test_what_else_torch_save_wrote_is_named(make, name, is_zip):
    with pytest.raises(ValueError, match=f"holds .*{name}.*state_dict"):
        through_file(make(), is_zip)


@pytest.mark.parametrize("batch_size", [None, 2])
def test_loaders_give_the_same_batches(batch_size):
    samples = [
        (np.full(2, n, np.float32), {"f": n / 3, "i": n, "b": n > 1, "s": str(n)}, np.float32(n))
        for n in range(5)
    ]

    def batches(library):
        data = library.utils.data
        table = data.Subset(data.TensorDataset(library.arange(12).view(6, 2)), [4, 0, 5])
        return [list(data.DataLoader(dataset, batch_size)) for dataset in (samples, table)]

    assert listed(batches(rg)) == listed(batches(torch))
