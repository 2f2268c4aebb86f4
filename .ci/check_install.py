"""Installs a wheel, a source distribution or a git URL into a new environment outside the checkout,
and trains there."""

import os
import re
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

WHEEL_BYTES = 10_000_000
SHIPPED = """
import importlib.resources, sys, replaygrad as rg
assert rg.__file__.startswith(sys.prefix), rg.__file__
assert all((importlib.resources.files(rg) / name).is_file() for name in ("py.typed", "_core.pyi"))
"""


def check(source: str, folder: Path) -> None:
    """Exits with the reason unless `source` installs and trains."""
    venv.create(folder, with_pip=True)
    python = folder / ("Scripts" if os.name == "nt" else "bin") / "python"

    def run(*arguments: str) -> str:
        output = subprocess.check_output([python, "-I", *arguments], cwd=folder, text=True)
        print(output, end="", flush=True)
        return output

    run("-m", "pip", "install", "--quiet", "--disable-pip-version-check", source)
    run("-c", SHIPPED)
    if "has no GPU backend" in run("-m", "replaygrad", "info"):
        sys.exit(f"{source} was built without the GPU")
    accuracies = re.findall(r"accuracy:? ([\d.]+)%", run("-m", "replaygrad", "demo"))
    if not accuracies or float(accuracies[-1]) < 95:
        sys.exit(f"the demo from {source} did not learn")


def main(source: str) -> None:
    if source.endswith(".whl") and Path(source).stat().st_size >= WHEEL_BYTES:
        sys.exit(f"{source} is not under {WHEEL_BYTES:,} bytes")
    with tempfile.TemporaryDirectory() as folder:
        check(source if "://" in source else str(Path(source).resolve()), Path(folder).resolve())


if __name__ == "__main__":
    main(*sys.argv[1:])
