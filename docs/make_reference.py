"""Writes reference.md from the signatures and docstrings of the installed package."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import replaygrad as rg
from replaygrad import sklearn

MODULES = {
    "rg": rg,
    "rg.autograd": rg.autograd,
    "rg.autograd.functional": rg.autograd.functional,
    "rg.func": rg.func,
    "rg.amp": rg.amp,
    "rg.nn": rg.nn,
    "rg.nn.functional": rg.nn.functional,
    "rg.nn.init": rg.nn.init,
    "rg.nn.utils": rg.nn.utils,
    "rg.nn.utils.rnn": rg.nn.utils.rnn,
    "rg.nn.utils.parametrize": rg.nn.utils.parametrize,
    "rg.nn.utils.parametrizations": rg.nn.utils.parametrizations,
    "rg.optim": rg.optim,
    "rg.optim.lr_scheduler": rg.optim.lr_scheduler,
    "rg.optim.swa_utils": rg.optim.swa_utils,
    "rg.distributions": rg.distributions,
    "rg.linalg": rg.linalg,
    "rg.special": rg.special,
    "rg.signal.windows": rg.signal.windows,
    "rg.utils.data": rg.utils.data,
    "rg.utils.checkpoint": rg.utils.checkpoint,
    "rg.onnx": rg.onnx,
    "replaygrad.distributed": rg.distributed,
    "replaygrad.sklearn": sklearn,
    "rg.cpu": rg.cpu,
    "rg.gpu": rg.gpu,
    "rg.cuda": rg.cuda,
    "rg.cpu.amp": rg.cpu.amp,
    "rg.cuda.amp": rg.cuda.amp,
    "rg.accelerator": rg.accelerator,
    **{f"rg.backends.{name}": getattr(rg.backends, name) for name in rg.backends.__all__},
    "rg.random": rg.random,
    "rg.serialization": rg.serialization,
}
CLASSES = {"Tensor": rg.Tensor, "Module": rg.nn.Module, "Optimizer": rg.optim.Optimizer}

HEADER = """# API reference

Every public name, with the first sentence of its docstring; `help()` has the rest. `**options`
stands for `dtype`, `device` and `requires_grad`. `docs/make_reference.py` writes this page.
"""


def arguments(thing: object, is_member: bool) -> str:
    """Returns a callable's arguments in parentheses, without annotations."""
    if not callable(thing) or (isinstance(thing, type) and issubclass(thing, Exception)):
        return ""
    try:
        given = inspect.signature(thing).parameters.values()
    except ValueError:
        return "(...)"
    bare = [p.replace(annotation=p.empty) for p in list(given)[is_member:]]
    return re.sub(r"<function (\w+)[^>]*>", r"\1", str(inspect.Signature(bare)))


def row(name: str, thing: object, is_member: bool = False) -> str:
    """Returns the table row of one name."""
    has_own_doc = callable(thing) or inspect.isdatadescriptor(thing)
    text = " ".join((inspect.getdoc(thing) or "").split()) if has_own_doc else f"`{thing!r}`"
    sentence = re.split(r"(?<=[^.]\.)\s", text)[0].replace("|", "\\|")
    return f"| `{name}{arguments(thing, is_member)}` | {sentence} |"


def lines() -> Iterator[str]:
    """Yields the page."""
    yield HEADER
    for title, module in MODULES.items():
        yield f"## `{title}`\n\n| Name | Meaning |\n| --- | --- |"
        named = [(name, getattr(module, name)) for name in sorted(module.__all__, key=str.lower)]
        yield from (row(name, thing) for name, thing in named if not inspect.ismodule(thing))
        yield ""
    for title, cls in CLASSES.items():
        names = [name for name in dir(cls) if not name.startswith("_")]
        shared = [n for n in names if cls is rg.Tensor and callable(getattr(rg, n.rstrip("_"), 0))]
        yield f"## Members of `{title}`\n"
        if shared:
            yield "These are the functions of `rg` as methods; with an underscore, in place:"
            yield ", ".join(f"`{name}`" for name in shared) + ".\n"
        yield "| Name | Meaning |\n| --- | --- |"
        yield from (row(name, getattr(cls, name), True) for name in names if name not in shared)
        yield ""


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text("\n".join(lines()), encoding="utf-8")
