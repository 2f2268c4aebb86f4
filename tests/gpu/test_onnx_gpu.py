"""A model on the GPU is exported as it is."""

import numpy as np
import pytest

import replaygrad as rg
from op_table.check import assert_same
from replaygrad import nn

pytest.importorskip("onnx")
ort = pytest.importorskip("onnxruntime")


@pytest.mark.parametrize("example", [np.asarray, lambda x: rg.tensor(x, device="gpu")])
def test_a_gpu_model_gives_its_outputs_in_onnx_runtime(example, tmp_path):
    layers = nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.Flatten(), nn.Linear(8, 3)
    model = nn.Sequential(*layers).to("gpu").eval()
    x = np.random.default_rng(0).standard_normal((5, 1, 4, 4), np.float32)
    rg.onnx.export(model, example(x[:2]), tmp_path / "model.onnx")
    (found,) = ort.InferenceSession(tmp_path / "model.onnx").run(None, {"input": x})
    assert_same({"y": found}, {"y": model(x).detach().cpu().numpy()})
