"""Keeps the time and the memory that a file takes in proportion to its size."""

from ..container import Unreadable

# A key is hashed each time that it is used, and by recursion.
_MOST_KEY_PARTS, _MOST_KEY_BITS = 64, 1024
# Keys with one hash are compared with each other. Real ones collide in pairs at most, as -1 and -2.
_MOST_COLLISIONS = 32


class Allowance:
    """An amount of something that a file may use up."""

    def __init__(self, amount: int, complaint: str) -> None:
        self._left, self._complaint = amount, complaint

    def spend(self, amount: int) -> None:
        """Takes some of it, before the work is done."""
        self._left -= amount
        if self._left < 0:
            raise Unreadable(self._complaint)


class Keys:
    """Admits the keys of dicts and the items of sets, if they are cheap to hash and to compare."""

    def __init__(self, steps: Allowance) -> None:
        self._steps = steps
        self._by_hash: dict[int, set[object]] = {}

    def checked(self, key: object) -> object:
        """Returns the key, or raises."""
        parts = [key]
        for part in parts:
            if isinstance(part, tuple):
                parts += part[: _MOST_KEY_PARTS + 1]
            elif isinstance(part, str | bytes):
                self._steps.spend(len(part) >> 8)
            elif not (part is None or isinstance(part, int | float)):
                raise Unreadable(f"has a {type(part).__name__} as a key; use strings or integers")
            is_long = isinstance(part, int) and part.bit_length() > _MOST_KEY_BITS
            if is_long or len(parts) > _MOST_KEY_PARTS:
                raise Unreadable("has a key that is too large; use strings or integers")
        self._steps.spend(len(parts))
        # Python salts the hashes of these, so no file can aim at them.
        if not isinstance(key, str | bytes):
            alike = self._by_hash.setdefault(hash(key), set())
            alike.add(key)
            if len(alike) > _MOST_COLLISIONS:
                raise Unreadable("has many keys with one hash, and would take very long to load")
        return key
