"""Taking nested tuples, lists and dicts apart into leaves, and putting them together again."""

import itertools
from collections import OrderedDict, UserDict
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

# None for a leaf; else the container's type, its keys if it has any, and its items' structures.
Structure: TypeAlias = tuple[type, tuple[Any, ...] | None, tuple["Structure", ...]] | None
# The keys that lead to a part of a tree. All the items of a list have the key None.
Path: TypeAlias = tuple[object, ...]


def _is_batch(tree: Any, tensors: tuple[type, ...]) -> bool:
    if not issubclass(type(tree), UserDict) or not tree.data:
        return False
    has_no_more = all(
        name == "data" or (name.startswith("_") and not hasattr(type(tree), name))
        for name in vars(tree)
    )
    return has_no_more and all(issubclass(type(item), tensors) for item in tree.data.values())


def flatten(
    tree: Any,
    leaves: list[Any],
    is_leaf: Callable[[list[Any], Path], bool] | None = None,
    path: Path = (),
    tensors: tuple[type, ...] = (),
) -> Structure:
    """Appends the leaves of `tree` to `leaves`, and returns its structure. `is_leaf` picks the
    lists that stay whole. A `UserDict` is taken apart if it holds only `tensors`, as the batch of a
    tokenizer does."""
    kind = type(tree)
    if kind in (dict, OrderedDict) or (tensors and _is_batch(tree, tensors)):
        keys, items = tuple(tree), tree.items()
    elif issubclass(kind, tuple):  # `isinstance` would ask a trace's stand-in for its class.
        keys, items = None, enumerate(tree)
    elif kind is list and not (is_leaf and is_leaf(tree, path)):
        keys, items = None, zip(itertools.repeat(None), tree)
    else:
        leaves.append(tree)
        return None
    parts = [flatten(item, leaves, is_leaf, (*path, key), tensors) for key, item in items]
    return kind, keys, tuple(parts)


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    """Builds a tree of that structure from the next leaves."""
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    items = [unflatten(child, leaves) for child in children]
    if keys is not None and issubclass(kind, UserDict):
        batch = object.__new__(kind)
        batch.data = dict(zip(keys, items, strict=True))
        return batch
    if keys is not None:
        return kind(zip(keys, items, strict=True))
    return getattr(kind, "_make", kind)(items)
