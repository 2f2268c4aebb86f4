"""The hooks in instrumented code, and what they do on a thread that is not being followed."""

import operator
import sys
import threading
from types import CellType
from typing import Any

from ..guards import Site

# A stand-in answers the code that asked, and passes over the frames of a module that has this.
__follows__ = True

IN_PLACE = {
    **{"+=": "iadd", "-=": "isub", "*=": "imul", "/=": "itruediv", "//=": "ifloordiv"},
    **{"%=": "imod", "**=": "ipow", "@=": "imatmul", "&=": "iand", "|=": "ior", "^=": "ixor"},
    **{"<<=": "ilshift", ">>=": "irshift"},
}


class Hook:
    """One place in the user's code. `action` names a method of `Bystander`."""

    __slots__ = ("action", "detail", "site")

    def __init__(self, action: str, detail: Any, site: Site) -> None:
        self.action, self.detail, self.site = action, detail, site

    def __getitem__(self, operand: Any) -> Any:
        follower = thread.follower
        if follower is not BYSTANDER:
            follower.site = self.site
        return getattr(follower, self.action)(operand, self.detail)


def callers_globals() -> dict[str, Any]:
    """Returns, to a method that a hook has called, the globals of the hook's function."""
    return sys._getframe(3).f_globals


class Bystander:
    """Does what the instruction would have done. Each method takes a hook's operand and detail."""

    site: Site | None = None

    def _pass(self, operand: Any, detail: Any) -> Any:
        return operand

    def _first(self, operands: tuple[Any, Any], name: str) -> Any:
        return operands[0]

    # These only watch what the instruction beside them uses or gives.
    callee = iterate = use = match = enter = test = contain = combine = define = get_global = _pass
    identify = _pass
    get_cell = import_from = _first

    def make_super(self, operands: tuple[Any, type, object], detail: None) -> Any:
        return operands[0](*operands[1:])

    def get_attribute(self, owner: object, name: str) -> Any:
        return getattr(owner, name)

    def set_attribute(self, operands: tuple[object, object], name: str) -> None:
        setattr(operands[1], name, operands[0])

    def delete_attribute(self, owner: object, name: str) -> None:
        delattr(owner, name)

    def get_item(self, operands: tuple[Any, object], detail: None) -> Any:
        return operands[0][operands[1]]

    def set_item(self, operands: tuple[object, Any, object], detail: None) -> None:
        operands[1][operands[2]] = operands[0]

    def delete_item(self, operands: tuple[Any, object], detail: None) -> None:
        del operands[0][operands[1]]

    def set_global(self, value: object, name: str) -> None:
        callers_globals()[name] = value

    def delete_global(self, nothing: object, name: str) -> None:
        if callers_globals().pop(name, self) is self:
            raise NameError(f"name {name!r} is not defined")

    def set_cell(self, operands: tuple[object, CellType], name: str) -> None:
        operands[1].cell_contents = operands[0]

    def delete_cell(self, cell: CellType, name: str) -> None:
        del cell.cell_contents

    def in_place(self, operands: tuple[object, object], symbol: str) -> Any:
        return getattr(operator, IN_PLACE[symbol])(*operands)


BYSTANDER = Bystander()


class _Thread(threading.local):
    follower: Bystander = BYSTANDER


thread = _Thread()
