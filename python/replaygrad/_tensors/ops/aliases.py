"""PyTorch's second names for ops, most of which are NumPy's."""

from . import elementwise, joining, products, special, views

absolute = elementwise.abs
arccos = special.acos
arcsin = special.asin
arctan2 = special.atan2
fix = elementwise.trunc
ger = products.outer
greater = elementwise.gt
greater_equal = elementwise.ge
less = elementwise.lt
less_equal = elementwise.le
negative = elementwise.neg
not_equal = elementwise.ne
row_stack = joining.vstack
sgn = elementwise.sign
swapdims = views.transpose
true_divide = elementwise.div
