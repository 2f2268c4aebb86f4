"""Ranks whose products may round must all round alike: by the same settings, on the same unit."""

from collections.abc import Sequence

from .. import _core
from .._base.precision import PRECISIONS, Settings
from ..cpu import matrix_unit
from ._ranks import Ranks

_SAME_SETTINGS = (
    "call set_float32_matmul_precision alike on every rank, and use autocast on all or on none"
)
_SAME_UNIT = (
    "use the precision 'highest' and no autocast, or set REPLAYGRAD_MATRIX_UNIT on every rank to "
    "a unit that all have, or to none"
)


def flags(plans: Sequence[_core.Plan]) -> tuple[bool, ...]:
    """Returns this rank's precision words of the message, for the plans of a step."""
    of_process = _core.get_matmul_precision()
    may_round = any([plan.allows_rounding() for plan in plans])
    return may_round, of_process == 1, of_process == 2, _core.is_autocast_enabled()


class PrecisionCheck:
    """Refuses a step that would round differently by rank. It raises on all ranks or on none."""

    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks
        # A process keeps its unit, so one comparison is enough.
        self._units_agree = False

    def check_sums(self, sums: Sequence[float], plans: Sequence[_core.Plan]) -> None:
        """Takes the sums of the ranks' `flags`, which spare most steps any further message."""
        if sums[0] and not (self._units_agree and set(sums) <= {0, self._ranks.size}):
            self.compare(plans)

    def compare(self, plans: Sequence[_core.Plan]) -> None:
        """Compares the ranks. Only if one may round do they look for their units, which asks the
        system for the use of AMX."""
        ranks, may_round = self._ranks, flags(plans)[0]
        # A rank with no rows has not run the model, and so cannot tell whether that rounds.
        has_products = may_round or plans[0].flops() > 0
        found = ranks.gather((Settings.current(), may_round, has_products))
        if not any(rounds for _, rounds, _ in found):
            return
        _require_one({rank: _described(it[0]) for rank, it in enumerate(found)}, _SAME_SETTINGS)
        models = {
            rank: "a step whose products may round" if rounds else "a step with exact products"
            for rank, (_, rounds, has_products) in enumerate(found)
            if has_products
        }
        _require_one(models, "use autocast alike in the model on every rank, or around the step")
        if not self._units_agree:
            units = ranks.gather(ranks.together(matrix_unit))
            named = [f"the matrix unit {unit}" if unit else "no matrix unit" for unit in units]
            _require_one(dict(enumerate(named)), _SAME_UNIT)
            self._units_agree = True


def _described(settings: Settings) -> str:
    inside = ", inside an autocast" if settings.autocast else ""
    return f"the precision {PRECISIONS[settings.of_process]!r}{inside}"


def _require_one(by_rank: dict[int, str], fix: str) -> None:
    (first, expected), *others = by_rank.items()
    for rank, found in others:
        if found != expected:
            raise ValueError(
                f"the ranks would round differently: rank {first} has {expected}, where rank "
                f"{rank} has {found}; {fix}"
            )
