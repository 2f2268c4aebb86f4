"""Other packages' models, unedited, follow PyTorch through `replaygrad.torch`, and the examples
that use them run. `make release-check ONLY=torch` installs the packages and runs this folder."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from bridge_pairs import agree, state_of
from torch.nn import functional as F

timm, torchvision, transformers = map(pytest.importorskip, ("timm", "torchvision", "transformers"))

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

EXAMPLES = Path(__file__).parents[3] / "examples"
SIZES = {"vocab_size": 100, "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}


def of_images(model):
    images = torch.randn(8, 3, 64, 64, dtype=torch.float64), torch.randint(10, (8,))
    return lambda x, y: F.cross_entropy(model(x), y), images


def of_tokens(model):
    def loss(x, mask):
        scores = model(input_ids=x, attention_mask=mask).logits
        return F.cross_entropy(scores.flatten(0, 1), x.flatten())

    return loss, (
        torch.randint(100, (4, 24)),
        (torch.arange(24) < torch.randint(4, 25, (4, 1))).long(),
    )


def transformer(kind, name):
    config = transformers.AutoConfig.for_model(name, **SIZES)
    config.update({key: 0.0 for key in vars(config) if key.endswith(("pdrop", "dropout_prob"))})
    return getattr(transformers, kind).from_config(config)


MODELS = {
    "resnet18": (lambda: torchvision.models.resnet18(num_classes=10), of_images),
    "mobilenet_v3": (
        lambda: torchvision.models.mobilenet_v3_small(num_classes=10, dropout=0.0),
        of_images,
    ),
    "vit": (
        lambda: timm.create_model("vit_tiny_patch16_224", img_size=64, num_classes=10),
        of_images,
    ),
    "bert": (lambda: transformer("AutoModelForMaskedLM", "bert"), of_tokens),
    "gpt2": (lambda: transformer("AutoModelForCausalLM", "gpt2"), of_tokens),
}


@pytest.mark.parametrize("name", MODELS)
def test_twenty_steps_give_pytorchs_losses_weights_and_state(name):
    make, task = MODELS[name]

    def program(compile):
        model = make().double().train()
        optimizer, loss_of = torch.optim.AdamW(model.parameters(), 1e-4, eps=1e-6), task(model)[0]

        @compile
        def step(*batch):
            optimizer.zero_grad()
            loss = loss_of(*batch)
            loss.backward()
            optimizer.step()
            return loss

        return [step(*task(model)[1]) for _ in range(20)], state_of(model, optimizer)

    assert agree(program, 1e-7)[0].stats().traces == 1


@pytest.mark.parametrize(
    ("script", "option", "least"),
    [
        ("torch_resnet.py", "--steps=60", 0.9),
        ("torch_sentences.py", "--steps=60", 0.9),
        ("torch_lightning.py", "--epochs=4", 0.9),
        ("torch_sb3.py", "--steps=8192", 40),
    ],
)
def test_example_learns_in_both_ways(script, option, least):
    output = subprocess.check_output([sys.executable, EXAMPLES / script, option], text=True)
    figures = [float(line.split()[-1]) for line in output.splitlines() if " s, " in line]
    assert len(figures) == 2
    assert min(figures) >= least
