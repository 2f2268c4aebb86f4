"""A loss as a sum and a denominator, each of which can be added up over the ranks."""

import functools
import inspect
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple, TypeAlias

from .. import _core, nn
from .._base.call_log import LoggedCall, run_logged
from .._base.pytree import flatten
from .._compile.lists import TracedList
from .._tensors.convert import operand
from .._tensors.ops.conversion import converted
from .._tensors.ops.reductions import mean
from .._tensors.tensor import Tensor, TensorLike
from .._training.step import checked_loss
from ..nn import functional as F
from ..nn._modules import loss as loss_modules
from ..nn.functional import _loss as loss_functions
from ..nn.functional._loss.classes import class_axis_of, loss_from_labels

Denominator: TypeAlias = Literal["rows", "none"] | Callable[[Any, Any], TensorLike] | None
Shape: TypeAlias = tuple[int, ...]

# How many times the rows of a batch are repeated, to see which sizes follow them.
GROWTH = 4

_FUNCTIONS = [getattr(loss_functions, name) for name in loss_functions.__all__]
_MODULES = [getattr(loss_modules, name) for name in loss_modules.__all__]
_CLASSIFYING = F.cross_entropy, F.nll_loss, nn.CrossEntropyLoss, nn.NLLLoss


class Share(NamedTuple):
    """One rank's part of a loss."""

    total: Tensor
    # None if the loss is a sum.
    denominator: TensorLike | None
    # Where this is given and false, the total is a mean over nothing times 0, and stands for 0.
    is_defined: Tensor | None = None


def unwrapped(loss_fn: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """Returns the function or module inside any partials, and the arguments that they fix."""
    if type(loss_fn) is not functools.partial:
        return loss_fn, (), {}
    inner, args, keywords = unwrapped(loss_fn.func)
    return inner, args + loss_fn.args, keywords | loss_fn.keywords


def _is_the_librarys(loss_fn: Any) -> bool:
    inner = unwrapped(loss_fn)[0]
    is_plain = type(inner) in _MODULES and not any(map(vars(inner).get, ("_hooks", "forward")))
    return is_plain or any(inner is function for function in _FUNCTIONS)


def check_denominator(loss_fn: Any, denominator: Denominator) -> None:
    """Refuses a denominator that means nothing, or is given for a loss whose own is known."""
    if denominator is not None and _is_the_librarys(loss_fn):
        raise ValueError(f"the denominator of {title(loss_fn)} is known; leave out denominator")
    if not callable(denominator) and denominator not in (None, "rows", "none"):
        raise ValueError(f"denominator must be 'rows', 'none' or a function, not {denominator!r}")


def title(loss_fn: Any) -> str:
    """Returns the name of a loss."""
    inner = unwrapped(loss_fn)[0]
    return str(getattr(inner, "__name__", type(inner).__name__))


def first_tensor(argument: object) -> Tensor | None:
    """Returns the first tensor in an argument, which may be nested."""
    leaves: list[Any] = []
    flatten(argument, leaves)
    tensors = (leaf.tensor if type(leaf) is TracedList else leaf for leaf in leaves)
    return next((each for each in tensors if isinstance(each, Tensor)), None)


def first_shape(argument: object) -> tuple[int, ...]:
    """Returns the shape of `first_tensor`, or that of a number if there is none."""
    tensor = first_tensor(argument)
    return () if tensor is None else tensor._shape


def rows_of(target: object) -> int:
    """Returns the number of rows of a target."""
    return (*first_shape(target), 1)[0]


def is_inferred(loss_fn: Any, denominator: Denominator) -> bool:
    """Whether the denominator must be found from what the loss does."""
    return denominator is None and not _is_the_librarys(loss_fn)


def terms_of(loss_fn: Any, output: Any, target: Any) -> Shape | None:
    """Returns the shape of the terms that a user's loss reduces at its end, if that is known."""
    return _terms(*run_logged(lambda: checked_loss(loss_fn(output, target))))


def _terms(loss: Tensor, source: LoggedCall | None) -> Shape | None:
    if source is None or loss._version:
        return None
    if source.function is mean:
        return tuple(source.args[0]._shape)
    bound = inspect.signature(source.function).bind(*source.args, **source.keywords)
    return tuple(source.function(**{**bound.arguments, "reduction": "none"})._shape)


def share_of(
    loss_fn: Any, denominator: Denominator, output: Any, target: Any, grown: Shape | None
) -> Share:
    """Returns the share of these rows in the loss of the joined batch. `grown` is what `terms_of`
    gives for a batch of `GROWTH` times the rows."""
    check_denominator(loss_fn, denominator)
    if _is_the_librarys(loss_fn):
        inner, args, keywords = unwrapped(loss_fn)
        return _library_share(inner, (*args, output, target), keywords)
    loss, source = run_logged(lambda: checked_loss(loss_fn(output, target)))
    if denominator is None:
        return _inferred_share(loss_fn, loss, source, grown)
    if denominator == "none":
        return Share(loss, None)
    if denominator == "rows":
        return Share(loss * rows_of(target), rows_of(target))
    count = converted(denominator(output, target), loss.dtype).detach()
    if count.numel() != 1:
        raise ValueError(f"the denominator must be one number, not of shape {count._shape}")
    count = count.reshape(())
    _core.require(~(count < 0), "the denominator of the loss must not be negative")
    return Share(loss * count, count, count != 0)


def _inferred_share(
    loss_fn: Any, loss: Tensor, source: LoggedCall | None, grown: Shape | None
) -> Share:
    """The share of a user's loss that is what a library loss gave, or a mean of the rows' terms.

    The terms are the rows' own only if there are more of them for more rows.
    """
    terms = _terms(loss, source)
    if source is not None and terms is not None and grown is not None:
        count = math.prod(terms)
        is_by_row = math.prod(grown) == GROWTH * count
        # Terms for pairs of rows grow faster, and "batchmean" divides by the first size alone.
        starts_with_rows = math.prod(grown[:1]) == GROWTH * math.prod(terms[:1])
        if source.function is mean and (is_by_row or starts_with_rows):
            count = count if is_by_row else terms[0]
            return Share(loss * count, count)
        is_batchmean = "batchmean" in [
            x for x in (*source.args, *source.keywords.values()) if type(x) is str
        ]
        if starts_with_rows or (is_by_row and not is_batchmean):
            return _library_share(source.function, source.args, source.keywords)
    raise ValueError(
        f"DataParallelStep cannot tell what the loss {title(loss_fn)} divides by, which it needs "
        "to weigh the ranks; pass denominator='rows' for a mean in which all rows count alike, "
        "'none' for a sum, or a function of (output, target) that returns it"
    )


def _library_share(inner: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Share:
    """Asks the loss for its sum, since the mean of a shard may be 0 / 0."""
    kind: object
    if isinstance(inner, nn.Module):
        inner._report_use()
        kind, settings, given = type(inner), vars(inner), args

        def reduced(reduction: str) -> Any:
            stand_in: Any = SimpleNamespace(**{**settings, "reduction": reduction})
            return type(inner).forward(stand_in, *args, **keywords)

    else:
        bound = inspect.signature(inner).bind(*args, **keywords)
        bound.apply_defaults()
        kind, settings, given = inner, bound.arguments, bound.args

        def reduced(reduction: str) -> Any:
            return inner(**{**settings, "reduction": reduction})

    reduction, weight = settings["reduction"], settings.get("weight")
    if reduction == "batchmean" and kind in (F.kl_div, nn.KLDivLoss):
        return Share(reduced("sum"), rows_of(operand(given[0])))
    if reduction != "mean":
        return Share(checked_loss(reduced(reduction)), None)
    if kind in _CLASSIFYING:
        total, scores, labels = reduced("sum"), operand(given[0]), operand(given[1])
        if labels._shape == scores._shape:
            return Share(total, scores.numel() // scores._shape[class_axis_of("the loss", scores)])
        weight = None if weight is None else _fixed(weight, total)
        shares = loss_from_labels(title(inner), scores, labels, weight, settings["ignore_index"])[2]
        return Share(total, shares.sum())
    terms = reduced("none")
    if weight is not None and kind in (F.mse_loss, F.l1_loss):
        return Share(terms.sum(), _fixed(weight, terms).expand(terms._shape).sum())
    return Share(terms.sum(), terms.numel())


def _fixed(weight: TensorLike, like: Tensor) -> Tensor:
    """Returns weights that a denominator is summed from, through which no gradient can go."""
    weight = converted(weight, like.dtype)
    if weight.requires_grad:
        raise ValueError(
            "DataParallelStep cannot train the weight of a mean loss, which is in its denominator "
            "too; detach it, or use reduction='sum'"
        )
    return weight
