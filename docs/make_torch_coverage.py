"""Writes torch-coverage.md from the table of `replaygrad.torch`, for which it needs PyTorch."""

import textwrap
from collections.abc import Iterator
from pathlib import Path

from replaygrad.torch._table import NAMES

HEADER = """# What `replaygrad.torch` covers

These are the functions in the table of [`replaygrad.torch`](pytorch.md). The in-place form of a
function, its form as a method and its `torch._foreach_` form are covered with it, where PyTorch has
them. So is all of PyTorch's Python code that calls only these, which is most of `torch.nn`,
`torch.distributions` and `torch.optim`.
`docs/make_torch_coverage.py` writes this page.
"""
# Their rows only give a clearer error.
REFUSING = {"HalfTensor", "Tensor.half", "Tensor.bfloat16", "Tensor.cuda"}


def is_derived(name: str) -> bool:
    """Whether it is another form of a function that is listed."""
    short = name.removeprefix("Tensor.")
    is_in_place = name.endswith("_") and name[:-1] in NAMES
    return name.startswith("_foreach_") or is_in_place or (short != name and short in NAMES)


def lines() -> Iterator[str]:
    """Yields the page."""
    yield HEADER
    sections: dict[str, list[str]] = {}
    for name in sorted(NAMES, key=lambda name: (name.lower(), name)):
        home, _, short = name.rpartition(".")
        if home.startswith(("optim", "autograd", "utils", "nn.Module")):
            home, _, short = name.partition(".")
        if not (is_derived(name) or name in REFUSING or "._" in f".{name}" or ".aten." in name):
            sections.setdefault(f"torch.{home}".rstrip("."), []).append(f"`{short}`")
    for home, names in sorted(sections.items(), key=lambda section: section[0].lower()):
        yield f"## `{home}`\n\n{textwrap.fill(', '.join(names), 120)}\n"


if __name__ == "__main__":
    Path(__file__).with_name("torch-coverage.md").write_text("\n".join(lines()), encoding="utf-8")
