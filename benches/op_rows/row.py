"""A row of the op benchmark: one line of Python that runs in either library."""

import ast
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from .inputs import recipes


@dataclass(frozen=True)
class Row:
    """An expression, or an assignment into a tensor.

    In it, `lib` is the library, `F` its `nn.functional`, and `n` the side. A name from `inputs.py`
    is that array as a tensor, and with a trailing underscore it is a new one, to be written.
    """

    code: str
    # What PyTorch runs instead, if it lacks the op.
    peer_code: str | None = None
    backward: bool = True
    # Results then agree only in their mean and standard deviation.
    random: bool = False
    # Whether the bound on the ratio leaves it out.
    exempt: bool = False

    def operands(self) -> list[str]:
        """Returns the names of its tensors, in order."""
        names = {node.id for node in ast.walk(ast.parse(self.code)) if isinstance(node, ast.Name)}
        return sorted(name for name in names if name.removesuffix("_") in recipes(0))

    def function(self, library: ModuleType, n: int) -> Callable[..., Any]:
        """Returns it as a function of its operands. An assignment returns what it wrote into."""
        code = self.peer_code if self.peer_code and library.__name__ == "torch" else self.code
        if isinstance(ast.parse(code).body[0], ast.Expr):
            body = f"return {code}"
        else:
            body = f"{code}; return {next(name for name in self.operands() if name[-1] == '_')}"
        scope: dict[str, Any] = {"lib": library, "F": library.nn.functional, "n": n}
        exec(f"def run({', '.join(self.operands())}): {body}", scope)
        function: Callable[..., Any] = scope["run"]
        return function


def rows(
    lines: str, *, backward: bool = True, random: bool = False, exempt: bool = False
) -> list[Row]:
    """Returns a row for each line."""
    codes = filter(None, map(str.strip, lines.splitlines()))
    return [Row(code, None, backward, random, exempt) for code in codes]


def each(form: str, names: str, *, backward: bool = True) -> list[Row]:
    """Returns a row for each of the names, put in the place of `{}`."""
    return [Row(form.replace("{}", name), backward=backward) for name in names.split()]
