"""Weights move to and from PyTorch unchanged, and loaders give PyTorch's batches."""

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


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_file_from_torch_save_gets_advice(is_zip, tmp_path):
    torch.save({"w": torch.ones(2)}, tmp_path / "old.pt", _use_new_zipfile_serialization=is_zip)
    with pytest.raises(ValueError, match=r"old\.pt is a .*safetensors\.torch\.save_file"):
        rg.load(tmp_path / "old.pt")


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
