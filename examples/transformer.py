"""Trains a character-level transformer on a text, and prints a sample of what it writes."""

import argparse
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import replaygrad as rg
import training
from replaygrad import nn, optim
from replaygrad.nn import functional as F

CONTEXT = 64
WIDTH = 64
# The last tenth is held out, and has to fill a window with its targets.
MIN_CHARACTERS = 10 * (CONTEXT + 1)
SAVE_AS_UTF8 = "if it is in UTF-16 or another encoding, save it as UTF-8"


class Transformer(nn.Module):
    """From characters, (N, 64), to the logits of the character after each, (N, 64, alphabet)."""

    def __init__(self, alphabet: int = 96) -> None:
        super().__init__()
        self.characters = nn.Embedding(alphabet, WIDTH)
        # Small embeddings, which Adam's steps can reshape within a short run.
        nn.init.normal_(self.characters.weight, std=0.1)
        self.positions = nn.Parameter(0.1 * rg.randn(CONTEXT, WIDTH))
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(
                WIDTH, 4, 4 * WIDTH, 0.0, activation="gelu", batch_first=True, norm_first=True
            )
            for _ in range(2)
        )
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, alphabet))

    def forward(self, codes: rg.Tensor) -> rg.Tensor:
        future = rg.ones(CONTEXT, CONTEXT, dtype=rg.bool, device=self.positions.device).triu(1)
        x = self.characters(codes) + self.positions
        for block in self.blocks:
            x = block(x, src_mask=future, is_causal=True)
        logits: rg.Tensor = self.head(x)
        return logits


def next_character_loss(logits: rg.Tensor, targets: rg.Tensor) -> rg.Tensor:
    """Returns the mean cross-entropy over all positions, in nats."""
    return F.cross_entropy(logits.flatten(0, 1), targets.flatten())


def generate_text(rng: np.random.Generator) -> str:
    """Returns 4,000 lines such as `The old fox follows the quiet hen.`"""
    adjectives = ["old", "quiet", "hungry", "small", "clever", "brown"]
    nouns = ["fox", "hen", "badger", "rabbit", "crow", "horse"]
    verbs = ["follows", "watches", "greets", "avoids"]
    slots = [["The", "One"], adjectives, nouns, verbs, ["the", "some"], adjectives, nouns]
    columns = [rng.choice(words, size=4000) for words in slots]
    return "".join(" ".join(words) + ".\n" for words in zip(*columns, strict=True))


def read_text(path: Path) -> str:
    """Reads a UTF-8 file. One that is unreadable or too short ends the program."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        sys.exit(f"error: {path}: cannot be read: {error.strerror}")
    except UnicodeDecodeError as error:
        byte = error.object[error.start]
        sys.exit(f"error: {path}: not UTF-8: it has the byte {byte:#x}; {SAVE_AS_UTF8}")
    if "\0" in text:
        sys.exit(f"error: {path}: not plain text: it has NUL characters; {SAVE_AS_UTF8}")
    if len(text) < MIN_CHARACTERS:
        sys.exit(f"error: {path}: too short: {len(text)} characters, expected {MIN_CHARACTERS}")
    return text


def windows(codes: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Cuts a text into rows of 64 characters, and the same rows one character later."""
    end = (len(codes) - 1) // CONTEXT * CONTEXT
    return codes[:end].reshape(-1, CONTEXT), codes[1 : end + 1].reshape(-1, CONTEXT)


def sample(model: nn.Module, alphabet: list[str], prompt: NDArray[np.int64], length: int) -> str:
    """Continues a prompt of 64 characters, one draw at a time."""

    @rg.compile
    def advance(window: rg.Tensor) -> rg.Tensor:
        probabilities = F.softmax(model(window)[:, -1] / 0.7, dim=-1)
        return rg.cat([window[:, 1:], rg.multinomial(probabilities, 1)], dim=1)

    window, text = rg.tensor(prompt[np.newaxis], device=model.positions.device), ""
    for _ in range(length):
        window = advance(window)
        text += alphabet[int(window[0, -1])]
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--text", type=Path, metavar="FILE", help="what to learn (default: generate sentences)"
    )
    training.add_options(parser, epochs=5)
    training.add_device_option(parser)
    options = parser.parse_args()

    rng = np.random.default_rng(options.seed)
    text = read_text(options.text) if options.text else generate_text(rng)
    alphabet = sorted(set(text))
    code_of = {character: code for code, character in enumerate(alphabet)}
    codes = np.array([code_of[character] for character in text], dtype=np.int64)
    train, test = (windows(part) for part in np.split(codes, [len(codes) * 9 // 10]))

    rg.manual_seed(options.seed)
    model = Transformer(len(alphabet)).to(options.device)
    step = rg.TrainStep(model, next_character_loss, optim.Adam(model.parameters(), lr=5e-3))
    seconds = training.train(step, train, epochs=options.epochs, seed=options.seed, batch_size=16)

    model.eval()
    with rg.no_grad():
        batches = rg.batches(*test, batch_size=64)
        total = sum(len(x) * next_character_loss(model(x), y).item() for x, y in batches)
        print(f"\ntest loss: {total / len(test[0]):.3f} nats a character")
        print(f"sample:\n{training.printable(sample(model, alphabet, test[0][0], 400))}")
    training.print_step_time(seconds)


if __name__ == "__main__":
    main()
