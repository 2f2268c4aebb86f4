"""Scripts written for PyTorch learn on replaygrad, and their updates compile unchanged."""

import pytest

import ports
import replaygrad as rg


def run(name, compile=lambda update: update, **options):
    script = ports.load(name, rg)
    rg.manual_seed(0)
    model = script.build()
    return script.train(model, compile, **options), model


@pytest.mark.parametrize(
    ("name", "goal"), [("vae", 15), ("gan", 0.3), ("gpt", 0.4), ("lbfgs_pinn", 0.03)]
)
def test_the_loss_falls(name, goal):
    history, _ = run(name)
    assert history[-1] < goal < history[0] / 2


@pytest.mark.parametrize(("name", "goal"), [("ppo", 70), ("sac", -2.5)])
def test_the_return_rises(name, goal):
    history, _ = run(name)
    assert history[0] < goal - abs(goal) / 2
    assert history[-1] > goal


@pytest.mark.parametrize("name", ports.BRIEF)
def test_the_compiled_update_equals_the_eager_one_within_three_traces(name):
    updates = []

    def compile(update):
        updates.append(rg.compile(update))
        return updates[-1]

    compiled = run(name, compile, **ports.BRIEF[name])
    ports.assert_runs_agree(compiled, run(name, **ports.BRIEF[name]))
    (update,) = updates
    assert update.stats().traces <= 3, update.explain()
    assert update.stats().replays >= 12


def test_the_gpt_writes_what_it_learned():
    _, model = run("gpt", rg.compile)
    text = ports.load("gpt", rg).generate(model, "one two three ", 19, temperature=0.1)
    assert text == "one two three four five six seven"
