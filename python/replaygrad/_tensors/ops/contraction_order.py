"""The order in which `einsum` multiplies its operands, which decides what it costs."""

import contextlib
import functools
import itertools
import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

Labels: TypeAlias = frozenset[str]
# The pairs of terms to multiply. The operands are numbered first, and then each product.
Order: TypeAlias = tuple[tuple[int, int], ...]
# The order of each call of a trace, by its number and its labels.
Orders: TypeAlias = dict[tuple[int, tuple[Labels, ...]], Order]

# Every order is weighed for up to so many operands, in about 3^n / 2 steps.
_MOST_SEARCHED = 8
# The multiply-adds of a matrix product that take as long as storing an element and reading it.
_STORE_COST = 32


class _Network:
    """The operands' labels. A group of operands is a set of bits."""

    def __init__(self, terms: Sequence[Labels], wanted: Labels, sizes: Mapping[str, int]) -> None:
        self.count, self._wanted, self._sizes = len(terms), wanted, sizes
        self._holders = {
            label: sum(1 << i for i, term in enumerate(terms) if label in term) for label in sizes
        }
        self.labels = functools.cache(self._labels)

    def _labels(self, group: int) -> Labels:
        """Returns the labels that the product of a group must keep."""
        return frozenset(
            label
            for label, holders in self._holders.items()
            if holders & group and (holders & ~group or label in self._wanted)
        )

    def _volume(self, labels: Labels) -> int:
        return math.prod(self._sizes[label] for label in labels)

    def size(self, group: int) -> int:
        return self._volume(self.labels(group))

    def cost(self, first: int, second: int) -> int:
        work = self._volume(self.labels(first) | self.labels(second))
        return work + _STORE_COST * self.size(first | second)


def _optimal(network: _Network) -> list[tuple[int, int]]:
    """Finds the cheapest way to multiply each group, from those of its parts."""
    best: dict[int, tuple[int, list[tuple[int, int]]]] = {}
    for group in range(1, 1 << network.count):
        ways = []
        # The first part lacks the group's last operand, so a tie goes from left to right.
        first = rest = group ^ (1 << group.bit_length() - 1)
        while first:
            second = group ^ first
            ways.append((best[first][0] + best[second][0] + network.cost(first, second), first))
            first = (first - 1) & rest
        if ways:
            cost, first = min(ways, key=lambda way: way[0])
            second = group ^ first
            best[group] = cost, [*best[first][1], *best[second][1], (first, second)]
        else:
            best[group] = 0, []
    return best[(1 << network.count) - 1][1]


def _greedy(network: _Network) -> list[tuple[int, int]]:
    """Always takes the pair that shrinks the most, among those that share a label."""

    @functools.cache
    def rank(pair: tuple[int, int]) -> tuple[bool, int, int]:
        first, second = pair
        growth = network.size(first | second) - network.size(first) - network.size(second)
        return network.labels(first).isdisjoint(network.labels(second)), growth, network.cost(*pair)

    groups, pairs = [1 << i for i in range(network.count)], []
    while len(groups) > 1:
        pair = min(itertools.combinations(groups, 2), key=rank)
        groups = [*(group for group in groups if group not in pair), pair[0] | pair[1]]
        pairs.append(pair)
    return pairs


@functools.lru_cache(1024)
def _cheapest(
    terms: tuple[Labels, ...], wanted: Labels, sizes: tuple[tuple[str, int], ...]
) -> Order:
    network = _Network(terms, wanted, dict(sizes))
    pairs = (_optimal if len(terms) <= _MOST_SEARCHED else _greedy)(network)
    groups = [*(1 << i for i in range(len(terms))), *(first | second for first, second in pairs)]
    return tuple((groups.index(first), groups.index(second)) for first, second in pairs)


class _Repeating(threading.local):
    orders: Orders | None = None
    calls = 0


_repeating = _Repeating()


@contextlib.contextmanager
def repeating(orders: Orders) -> Iterator[None]:
    """Gives each call the order that it has in `orders`, and notes those that are new. Traces of
    one model at several batch sizes then have the same ops."""
    earlier = _repeating.orders, _repeating.calls
    _repeating.orders, _repeating.calls = orders, 0
    try:
        yield
    finally:
        _repeating.orders, _repeating.calls = earlier


def choose(terms: tuple[Labels, ...], wanted: Labels, sizes: Mapping[str, int]) -> Order:
    """Returns a cheap order for operands of these labels, whose result keeps the `wanted` ones."""
    if len(terms) < 3:
        return ((0, 1),)[: len(terms) - 1]
    order = _cheapest(terms, wanted, tuple(sizes.items()))
    if _repeating.orders is None:
        return order
    _repeating.calls += 1
    return _repeating.orders.setdefault((_repeating.calls, terms), order)
