"""Einstein summation, as a chain of matrix products."""

from __future__ import annotations

import math
import string
from collections import Counter
from typing import TYPE_CHECKING, Any, NamedTuple

from ..._base.shapes import integer
from ..convert import operand
from . import contraction_order
from .products import matmul

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike


class _Term(NamedTuple):
    """A tensor with a label for each dimension. Those in a "..." are numbered from its end."""

    tensor: Tensor
    labels: list[str]

    def arranged(self, *groups: list[str]) -> Tensor:
        """Returns the tensor with one dimension for each group of labels."""
        order = [self.labels.index(label) for group in groups for label in group]
        return self.tensor._permute(order)._reshape([math.prod(self.sizes(g)) for g in groups])

    def sizes(self, labels: list[str]) -> list[int]:
        return [self.tensor._shape[self.labels.index(label)] for label in labels]

    def summed(self, kept: set[str]) -> _Term:
        """Sums over the labels that are not in `kept`."""
        dims = [i for i, label in enumerate(self.labels) if label not in kept]
        labels = [label for label in self.labels if label in kept]
        return _Term(self.tensor.sum(dims), labels) if dims else self


def _labels(text: str, hidden: int) -> list[str]:
    before, dots, after = text.partition("...")
    if not all(letter.isascii() and letter.isalpha() for letter in before + after):
        raise ValueError(f"einsum: {text!r} must be made of letters and at most one '...'")
    return [*before, *(str(i) for i in reversed(range(hidden if dots else 0))), *after]


def _term(text: str, tensor: Tensor) -> _Term:
    """Labels an operand, and takes the diagonal of each label that it repeats."""
    labels = _labels(text, tensor.ndim - len(text.replace("...", "")))
    if len(labels) != tensor.ndim:
        raise ValueError(f"einsum: {text!r} does not name the dimensions of shape {tensor._shape}")
    for label in dict.fromkeys(labels):
        while len(dims := [i for i, other in enumerate(labels) if other == label][:2]) == 2:
            if tensor._shape[dims[0]] != tensor._shape[dims[1]]:
                raise ValueError(f"einsum: {text!r} repeats {label!r} over different sizes")
            tensor = tensor.diagonal(0, *dims)
            labels = [other for i, other in enumerate(labels) if i not in dims] + [label]
    return _Term(tensor, labels)


def _without_broadcasts(terms: list[_Term]) -> list[_Term]:
    """Drops each dimension of size 1 whose label has another size elsewhere."""
    sizes: dict[str, int] = {}
    for term in terms:
        for label, size in zip(term.labels, term.tensor._shape, strict=True):
            if size != 1 and sizes.setdefault(label, size) != size:
                name = label if label.isalpha() else "..."
                raise ValueError(f"einsum: {name!r} has sizes {sizes[label]} and {size}")
    kept = [[x for x in t.labels if t.sizes([x]) == [sizes.get(x, 1)]] for t in terms]
    return [_Term(t.tensor._view(t.sizes(k)), k) for t, k in zip(terms, kept, strict=True)]


def _contracted(first: _Term, second: _Term, needed: set[str]) -> _Term:
    """Multiplies two terms, and sums over the labels that are not `needed` later."""
    first, second = first.summed(needed | {*second.labels}), second.summed(needed | {*first.labels})
    shared = [label for label in first.labels if label in second.labels]
    batch, inner = [x for x in shared if x in needed], [x for x in shared if x not in needed]
    rows, columns = ([x for x in term.labels if x not in shared] for term in (first, second))
    groups = [batch] if batch else []
    left, right = first.arranged(*groups, rows, inner), second.arranged(*groups, inner, columns)
    if not inner:
        product = left * right
    elif batch and not rows and not columns:
        product = (left * right.mT).sum(-1)
    else:
        product = matmul(left, right)
    shape = first.sizes(batch + rows) + second.sizes(columns)
    return _Term(product._reshape(shape), batch + rows + columns)


def _product(terms: list[_Term], wanted: frozenset[str]) -> _Term:
    sizes = {x: n for term in terms for x, n in zip(term.labels, term.tensor._shape, strict=True)}
    order = contraction_order.choose(tuple(frozenset(t.labels) for t in terms), wanted, sizes)
    left = dict(enumerate(terms))
    for number, pair in enumerate(order, len(terms)):
        first, second = map(left.pop, pair)
        needed = {*wanted}.union(*(term.labels for term in left.values()))
        left[number] = _contracted(first, second, needed)
    return left.popitem()[1]


def _spelled(sublist: Any) -> str:
    """Returns the letters for a list of integer labels, in the same sorted order."""
    letters = string.ascii_uppercase + string.ascii_lowercase
    if not isinstance(sublist, list | tuple):
        raise TypeError("einsum takes an equation first, or a list of labels after each operand")
    return "".join(
        "..." if label is ... else letters[integer("einsum", "a label", label, 0, len(letters) - 1)]
        for label in sublist
    )


def einsum(equation: str | TensorLike, *operands: Any) -> Tensor:
    """Multiplies the operands and sums over labels, as in `einsum("bij,bjk->bik", a, b)`.

    A label that one operand repeats takes a diagonal, and "..." stands for dimensions that
    broadcast. Without "->", the result has those, and then the labels used once, in sorted order.
    Operands are multiplied in the order that costs least, or for more than 8 in a greedy one.
    In place of the equation, lists of integers may label the operands and then the result, as in
    `einsum(a, [0, 1], b, [1, 2], [0, 2])`.
    """
    if not isinstance(equation, str) and operands:
        given = equation, *operands
        result_labels = f"->{_spelled(given[-1])}" if len(given) % 2 else ""
        return einsum(",".join(map(_spelled, given[1::2])) + result_labels, *given[:-1:2])
    if not isinstance(equation, str):
        raise TypeError(f"einsum takes an equation first, not a {type(equation).__name__}")
    inputs, arrow, output = "".join(equation.split()).partition("->")
    texts = inputs.split(",")
    first = operands[0] if len(operands) == 1 else None
    is_list = isinstance(first, list | tuple) and first and hasattr(first[0], "shape")
    tensors = [
        operand(x) for x in (first if is_list and isinstance(first, list | tuple) else operands)
    ]
    if len(texts) != len(tensors):
        raise ValueError(f"einsum: {equation!r} names {len(texts)} operands, not {len(tensors)}")
    terms = [_term(text, tensor) for text, tensor in zip(texts, tensors, strict=True)]
    known = {label for term in terms for label in term.labels}
    if not arrow:
        counts = Counter(filter(str.isalpha, inputs))
        output = "..." + "".join(sorted(label for label in counts if counts[label] == 1))
    wanted = _labels(output, sum(label.isdigit() for label in known))
    if len({*wanted}) < len(wanted) or not known.issuperset(wanted):
        raise ValueError(
            f"einsum: the result {output!r} must name labels of the operands, once each"
        )
    result = _product(_without_broadcasts(terms), frozenset(wanted))
    arranged = result.summed({*wanted}).arranged(*([label] for label in wanted))
    return arranged if arranged._storage_id == tensors[0]._storage_id else arranged._as_result()
