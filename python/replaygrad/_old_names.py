"""The private names that the pickles of earlier releases hold, and where each of them is now.

Pickles now name public paths, so a row is needed only for what those releases had.
"""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

from ._tensors.tensor import Tensor

# A row for a package also moves all that is in it, and the longest match wins. A module that still
# exists is never looked up here, so a name that changes must leave its module too.
_MOVED = {
    "_batches": "utils.data._batches",
    "_compile.context": "_base.watched",
    "_compile.function": "_compile.compiled",
    "_compile.function._blank": "_compile.compiled.Compiled.__new__",
    "_compile.train_step": "_training.step",
    "_device": "_base.devices",
    "_dtypes": "_base.dtypes",
    "_fit": "_training.fit",
    "_handles": "_base.handles",
    "_ops": "_tensors.ops",
    "_ops.spread": "_tensors.ops.norms",
    "_printing": "_tensors.printing",
    "_profile": "_training.profile",
    "_random": "_tensors.generators",
    "_reports": "_training.reports",
    "_shapes": "_base.shapes",
    "_tensor": "_tensors.tensor",
    "_tensor._restore": "_tensors.tensor.restore_tensor",
    "autograd._passes": "_tensors.backward",
    "nn._modules.hooks": "nn._hooks",
    "nn._modules.hooks._Hook": "nn._hooks.Hook",
    "utils.data._collate": "utils.data._collation",
    "utils.data._collate.converted": "utils.data._collation.default_convert",
}


def _present_name(old: str) -> str | None:
    """Returns the full name that a module, or a name in one, has now if it has moved."""
    package, *parts = old.split(".")
    for end in range(len(parts) if package == __package__ else 0, 0, -1):
        if new := _MOVED.get(".".join(parts[:end])):
            return ".".join([package, new, *parts[end:]])
    return None


class _OldModules:
    """An import hook that makes a module of forwarded names for each one that has moved."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if _present_name(name) is None:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        import pkgutil  # Slow to import, and only old pickles need it.

        def forward(name: str) -> object:
            if name.startswith("__"):
                raise AttributeError(name)
            found = pkgutil.resolve_name(str(_present_name(f"{module.__name__}.{name}")))
            # `Tensor.add` and its like were saved by the name of the op that they are copies of.
            methods = vars(Tensor).values()
            return next((m for m in methods if getattr(m, "__wrapped__", None) is found), found)

        importlib.import_module(str(_present_name(module.__name__)))
        vars(module)["__getattr__"] = forward


def install() -> None:
    """Adds the hook after all others, where only an import that would fail reaches it."""
    sys.meta_path.append(_OldModules())
