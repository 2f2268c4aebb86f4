"""Fine-tunes all-MiniLM-L6-v2 to match generated requests with the desks that handle them, in plain
PyTorch and with one decorator. It needs `transformers`, which downloads from huggingface.co."""

import argparse
import random
from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch.nn import functional as F

import training
from race import Compile, race

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
ROWS = 16
# Which desk takes which subject is arbitrary, so the pretrained model cannot know it.
DESKS = {
    "north desk": ("a lost parcel", "the broken lamp", "my gym card", "a noisy neighbour"),
    "south desk": ("a late parcel", "the parking permit", "my library card", "a leaking tap"),
    "east desk": ("a double charge", "the broken lift", "my bus pass", "a missing chair"),
    "west desk": ("a wrong invoice", "the cold office", "my locker key", "a stray cat"),
}
OPENINGS = "Could you help with", "I am writing about", "Please look into", "Who deals with"
ENDINGS = "today", "before the weekend, if that is at all possible", "when you have a moment", "now"


def requests(count: int, rng: random.Random) -> tuple[list[str], torch.Tensor]:
    """Returns sentences, and the number of the desk for each."""
    desks = rng.choices(range(len(DESKS)), k=count)
    subjects = (rng.choice(list(DESKS.values())[desk]) for desk in desks)
    sentences = [f"{rng.choice(OPENINGS)} {each} {rng.choice(ENDINGS)}?" for each in subjects]
    return sentences, torch.tensor(desks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    training.add_options(parser, steps=300)
    options = parser.parse_args()
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)

    def tokens(sentences: list[str]) -> Any:
        # Each length of a batch has its own plan, so there should be few.
        return tokenizer(sentences, padding=True, pad_to_multiple_of=8, return_tensors="pt")

    def prepare(compile: Compile) -> Callable[[], str]:
        model, desks = transformers.AutoModel.from_pretrained(MODEL).train(), tokens([*DESKS])
        optimizer = torch.optim.AdamW(model.parameters(), 5e-5, fused=True)

        def embed(batch: Any) -> torch.Tensor:
            mask = batch["attention_mask"].unsqueeze(-1)
            return F.normalize((model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1))

        @compile
        def step(batch: Any, y: torch.Tensor) -> None:
            optimizer.zero_grad()
            F.cross_entropy(20 * embed(batch) @ embed(desks).T, y).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()

        def run() -> str:
            rng = random.Random(options.seed)
            for _ in range(options.steps):
                sentences, y = requests(ROWS, rng)
                step(tokens(sentences), y)
            sentences, y = requests(256, rng)
            model.eval()
            with torch.no_grad():
                guesses = (embed(tokens(sentences)) @ embed(desks).T).argmax(1)
            return f"test accuracy {(guesses == y).float().mean():.3f}"

        return run

    race(prepare, options.seed)


if __name__ == "__main__":
    main()
