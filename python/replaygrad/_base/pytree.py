"""Taking nested tuples, lists and dicts apart into leaves, and putting them together again."""

import itertools
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

# None for a leaf; else the container's type, its keys if it has any, and its items' structures.
Structure: TypeAlias = tuple[type, tuple[Any, ...] | None, tuple["Structure", ...]] | None
# The keys that lead to a part of a tree. All the items of a list have the key None.
Path: TypeAlias = tuple[object, ...]


def flatten(
    tree: Any,
    leaves: list[Any],
    is_leaf: Callable[[list[Any], Path], bool] | None = None,
    path: Path = (),
) -> Structure:
    """Appends the leaves of `tree` to `leaves`, and returns its structure. `is_leaf` picks the
    lists that stay whole."""
    kind = type(tree)
    if kind in (dict, OrderedDict):
        keys, items = tuple(tree), tree.items()
    elif issubclass(kind, tuple):  # `isinstance` would ask a trace's stand-in for its class.
        keys, items = None, enumerate(tree)
    elif kind is list and not (is_leaf and is_leaf(tree, path)):
        keys, items = None, zip(itertools.repeat(None), tree)
    else:
        leaves.append(tree)
        return None
    return kind, keys, tuple([flatten(item, leaves, is_leaf, (*path, key)) for key, item in items])


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    """Builds a tree of that structure from the next leaves."""
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    items = [unflatten(child, leaves) for child in children]
    if keys is not None:
        return kind(zip(keys, items, strict=True))
    return getattr(kind, "_make", kind)(items)
