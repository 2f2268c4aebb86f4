"""The precision of products changes nothing on the GPU."""

import os
import subprocess
import sys

SCRIPT = """
import replaygrad as rg
from replaygrad import nn
from replaygrad.nn import functional as F

def weights(device):
    rg.manual_seed(0)
    model = nn.Sequential(
        nn.Conv1d(64, 64, 3, padding=1), nn.TransformerEncoderLayer(128, 2, 128, batch_first=True)
    ).to(device)
    x = rg.randn(2, 64, 128).to(device)
    rg.TrainStep(model, F.mse_loss, rg.optim.SGD(model.parameters(), lr=0.1))(x, x)
    return [t.numpy().tobytes() for t in (model(x), *model.parameters())]

for device in "cpu", "gpu":
    rg.set_float32_matmul_precision("highest")
    expected = weights(device)
    with rg.autocast("cpu"):
        print(weights(device) == expected)
    rg.set_float32_matmul_precision("medium")
    print(weights(device) == expected)
"""


def test_a_step_has_the_same_bits_under_any_setting_unlike_on_the_cpu():
    settings = os.environ | {"REPLAYGRAD_MATRIX_UNIT": "emulated_amx"}
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], env=settings, text=True)
    assert output.split() == ["False", "False", "True", "True"]
