"""What users stored with 0.1.0 opens, and trains on as it did there.

That release wrote the files in `fixtures/release-0.1.0`, which must never change: a checkpoint of
`fit` after two epochs, a pickle of objects after one step, and the numbers that it went on to give.
"""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import replaygrad as rg
from replaygrad import nn, optim

RELEASE = Path(__file__).parent / "fixtures" / "release-0.1.0"
IMAGES = np.sin(np.arange(24 * 36.0)).reshape(24, 1, 6, 6)
ROWS, LABELS = IMAGES.reshape(24, 36), np.arange(24) % 3


def assert_as_released(name, found):
    expected = json.loads((RELEASE / "expected.json").read_text("utf-8"))[name]
    # Adam magnifies the rounding in which instruction sets and later kernels differ.
    np.testing.assert_allclose(found, expected, rtol=2e-3)


# The estimator in it may come from another version of scikit-learn.
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_pickled_objects_carry_on():
    pytest.importorskip("numpy._core", reason="NumPy 1.26.0 reads no pickle from NumPy 2")
    step, scheduler, lstm, classifier = pickle.loads((RELEASE / "objects.pickle").read_bytes())
    rg.manual_seed(1)
    losses = []
    for _ in range(3):
        losses.append(step(IMAGES, LABELS).item())
        scheduler.step()
    assert_as_released("step", losses)
    assert_as_released("recurrent", lstm(ROWS)[0][-1].tolist())
    assert_as_released("estimator", classifier.partial_fit(ROWS, LABELS).predict_proba(ROWS)[0])


def test_fit_resumes_from_its_checkpoint(tmp_path):
    model = nn.Sequential(
        nn.Conv2d(1, 4, 3, bias=False),
        nn.BatchNorm2d(4),
        nn.GELU(),
        nn.Flatten(2),
        nn.TransformerEncoderLayer(16, 2, 8, dropout=0.0, batch_first=True),
        nn.Flatten(),
        nn.Dropout(0.2),
        nn.Linear(64, 3),
    )
    step = rg.TrainStep(model, nn.CrossEntropyLoss(), optim.AdamW(model.parameters(), lr=0.01))
    history = rg.fit(
        step,
        (IMAGES, LABELS),
        epochs=4,
        batch_size=8,
        scheduler=optim.lr_scheduler.CosineAnnealingLR(step.optimizer, 6),
        checkpoint=shutil.copy(RELEASE / "fit.safetensors", tmp_path),
        resume=True,
    )
    assert_as_released("fit", history["loss"])
