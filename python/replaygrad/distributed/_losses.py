"""A loss as a sum and a denominator, each of which can be added up over the ranks."""

import functools
import inspect
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple, TypeAlias

from .. import _core, nn
from .._compile.structure import flatten
from .._compile.train_step import checked_loss
from .._convert import operand
from .._ops.conversion import converted
from .._ops.reductions import mean
from .._tensor import Tensor, TensorLike
from .._watching import Call, watching
from ..nn import functional as F
from ..nn._modules import loss as loss_modules
from ..nn.functional import _loss as loss_functions
from ..nn.functional._loss.classes import against_labels, class_axis_of

Denominator: TypeAlias = Literal["rows", "none"] | Callable[[Any, Any], TensorLike] | None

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


def first_shape(argument: object) -> tuple[int, ...]:
    """Returns the shape of the first tensor in an argument, which may be nested."""
    leaves: list[Any] = []
    flatten(argument, leaves)
    return next((leaf._shape for leaf in leaves if isinstance(leaf, Tensor)), ())


def rows_of(target: object) -> int:
    """Returns the number of rows of a target."""
    return (*first_shape(target), 1)[0]


def share_of(loss_fn: Any, denominator: Denominator, output: Any, target: Any) -> Share:
    """Returns the share of these rows in the loss of the joined batch."""
    check_denominator(loss_fn, denominator)
    if _is_the_librarys(loss_fn):
        inner, args, keywords = unwrapped(loss_fn)
        return _library_share(inner, (*args, output, target), keywords)
    loss, source = watching(lambda: checked_loss(loss_fn(output, target)))
    if denominator is None:
        return _inferred_share(loss_fn, loss, source, target)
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


def _inferred_share(loss_fn: Any, loss: Tensor, source: Call | None, target: Any) -> Share:
    """The share of a user's loss that is what a library loss gave, or a mean of the rows' terms."""
    if source is not None and not loss._version:
        if source.function is not mean:
            return _library_share(source.function, source.args, source.keywords)
        terms, shape = source.args[0], first_shape(target)
        if terms.ndim and shape and (len(terms) == shape[0] or terms.numel() == math.prod(shape)):
            # This grows with the batch on whichever axis that lies.
            return Share(loss * math.prod(shape), math.prod(shape))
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
            twin: Any = SimpleNamespace(**{**settings, "reduction": reduction})
            return type(inner).forward(twin, *args, **keywords)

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
        shares = against_labels(title(inner), scores, labels, weight, settings["ignore_index"])[2]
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
