"""Taking nested tuples, lists and dicts apart into leaves, and putting them together again."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any, TypeAlias

# None for a leaf; else the container's type, its keys if it has any, and its items' structures.
Structure: TypeAlias = tuple[type, tuple[Any, ...] | None, tuple["Structure", ...]] | None


def flatten(tree: Any, leaves: list[Any]) -> Structure:
    """Appends the leaves of `tree` to `leaves`, and returns its structure."""
    kind = type(tree)
    if kind in (dict, OrderedDict):
        return kind, tuple(tree), tuple([flatten(item, leaves) for item in tree.values()])
    if kind is list or isinstance(tree, tuple):
        return kind, None, tuple([flatten(item, leaves) for item in tree])
    leaves.append(tree)
    return None


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    """Builds a tree of that structure from the next leaves."""
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    items = [unflatten(child, leaves) for child in children]
    if keys is not None:
        return kind(zip(keys, items, strict=True))
    return getattr(kind, "_make", kind)(items)
