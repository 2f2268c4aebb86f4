"""The calls that compute a product, for any framework whose arrays have `@` and `.T`."""

from collections.abc import Callable
from typing import Any

from layers import Array
from products import Product

# Computes a product of operands that it already holds, and returns the framework's own result.
Multiply = Callable[[], Any]


def operation(product: Product) -> Callable[[Any, Any], Any]:
    """Returns the product as a function of its operands: of one head, or of all if batched."""
    if product.a_transposed:
        return lambda a, b: a.T @ b
    if not product.transposed:
        return lambda a, b: a @ b
    if product.batched:
        return lambda a, b: a @ b.swapaxes(1, 2)
    return lambda a, b: a @ b.T


def head_operands(product: Product, convert: Callable[[Array], Any]) -> list[tuple[Any, Any]]:
    """Returns `a` and `b` for each head, as a framework's own arrays."""
    return [(convert(a), convert(b)) for a, b in zip(*product.operands(), strict=True)]


def bind(
    product: Product, convert: Callable[[Array], Any], multiply: Callable[[Any, Any], Any]
) -> Multiply:
    """Gives `multiply` its operands. Batched heads are stacked already, which is a peer's best."""
    if product.batched:
        a, b = map(convert, product.operands())
        return lambda: multiply(a, b)
    pairs = head_operands(product, convert)
    if len(pairs) > 1:
        return lambda: [multiply(a, b) for a, b in pairs]
    a, b = pairs[0]
    return lambda: multiply(a, b)
