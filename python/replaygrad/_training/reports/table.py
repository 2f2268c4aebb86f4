"""The layout of a report as text."""

from collections.abc import Sequence


def table(heads: Sequence[str], alignments: str, rows: Sequence[Sequence[str]], foot: str) -> str:
    """Lays out columns, each aligned by "<" or ">", between rules."""
    widths = [max(map(len, column)) for column in zip(heads, *rows, strict=True)]
    specs = [f"{side}{width}" for side, width in zip(alignments, widths, strict=True)]
    head, *body = ("  ".join(map(format, row, specs)).rstrip() for row in (heads, *rows))
    rule = "-" * (sum(widths) + 2 * (len(widths) - 1))
    return "\n".join([head, rule, *body, rule, foot])
