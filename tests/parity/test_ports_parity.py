"""From the same weights and random draws, each ported script trains as it does on PyTorch."""

import numpy as np
import pytest
import torch

import ports
import replaygrad as rg

# Dropout and a DataLoader's shuffling draw inside the library, so they are switched off.
BUILD_OPTIONS = {"gpt": {"dropout": 0.0}}
TRAIN_OPTIONS = {"vae": {"shuffle": False}}


def draw_from_numpy(lib, monkeypatch):
    """Replaces the samplers that the scripts call with ones that give both libraries the same."""
    rng = np.random.default_rng(0)

    def randn(*size, device=None):
        return lib.tensor(rng.standard_normal(size, dtype=np.float32))

    def choose(probabilities):
        bounds = probabilities.detach().numpy().cumsum(-1)[..., :-1]
        return lib.tensor((rng.random((*probabilities.shape[:-1], 1)) > bounds).sum(-1))

    monkeypatch.setattr(lib, "randn", randn)
    monkeypatch.setattr(lib, "randn_like", lambda like: randn(*like.shape))
    monkeypatch.setattr(
        lib, "randint", lambda high, size: lib.tensor(rng.integers(high, size=size))
    )
    monkeypatch.setattr(lib, "multinomial", lambda p, num_samples: choose(p)[:, None])
    monkeypatch.setattr(lib.distributions.Categorical, "sample", lambda d: choose(d.probs))
    monkeypatch.setattr(
        lib.distributions.Normal, "rsample", lambda d: d.loc + d.scale * randn(*d.loc.shape)
    )


def run(lib, name, monkeypatch):
    torch.manual_seed(0)
    options = BUILD_OPTIONS.get(name, {})
    weights = ports.load(name, torch).build(**options).state_dict()
    script = ports.load(name, lib)
    model = script.build(**options)
    model.load_state_dict({key: lib.tensor(value.numpy()) for key, value in weights.items()})
    draw_from_numpy(lib, monkeypatch)
    return script.train(model, **ports.BRIEF[name], **TRAIN_OPTIONS.get(name, {})), model


@pytest.mark.parametrize("name", ports.BRIEF)
def test_training_follows_pytorchs(name, monkeypatch):
    ports.assert_runs_agree(run(rg, name, monkeypatch), run(torch, name, monkeypatch))


def test_the_gpt_samples_pytorchs_text(monkeypatch):
    texts = [
        ports.load("gpt", lib).generate(run(lib, "gpt", monkeypatch)[1], "one ", 40)
        for lib in (rg, torch)
    ]
    assert texts[0] == texts[1]
