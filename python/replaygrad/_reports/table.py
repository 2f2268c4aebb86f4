"""What the reports share: the model that they are given, and their layout as text."""

from collections.abc import Sequence

from ..nn import Module


def module_of(op: str, model: object) -> Module:
    """Returns a module as it is, and that of a compiled one."""
    module = getattr(model, "_compiled_module", model)
    if not isinstance(module, Module):
        raise TypeError(f"{op} takes an nn.Module, not {type(model).__name__}")
    return module


def table(heads: Sequence[str], alignments: str, rows: Sequence[Sequence[str]], foot: str) -> str:
    """Lays out columns, each aligned by "<" or ">", between rules."""
    widths = [max(map(len, column)) for column in zip(heads, *rows, strict=True)]
    specs = [f"{side}{width}" for side, width in zip(alignments, widths, strict=True)]
    head, *body = ("  ".join(map(format, row, specs)).rstrip() for row in (heads, *rows))
    rule = "-" * (sum(widths) + 2 * (len(widths) - 1))
    return "\n".join([head, rule, *body, rule, foot])
