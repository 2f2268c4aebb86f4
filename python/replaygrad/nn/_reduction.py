"""The name of a loss's reduction, from the two flags that `reduction` replaced."""


def legacy_get_string(
    size_average: bool | None, reduce: bool | None, emit_warning: bool = True
) -> str:
    """Returns "none" without `reduce`, "sum" without `size_average`, and otherwise "mean". None
    counts as true. It is private in PyTorch, but losses that scripts define call it."""
    if reduce is not None and not reduce:
        return "none"
    return "mean" if size_average is None or size_average else "sum"
