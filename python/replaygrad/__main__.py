"""The command line: `python -m replaygrad demo` and `python -m replaygrad info`."""

import argparse
import contextlib
import os
import platform
import tempfile
from collections.abc import Iterator
from typing import IO

import numpy as np

from . import DeviceError, __version__, _core, _demo, cpu, gpu

__all__: list[str] = []


@contextlib.contextmanager
def _errors_into(file: IO[bytes]) -> Iterator[None]:
    """Sends there what native code writes to the standard error stream."""
    stream = os.dup(2)
    os.dup2(file.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(stream, 2)
        os.close(stream)


def _describe_gpu() -> str:
    # Drivers grumble as they load, as about a missing display. That matters only if none starts.
    with tempfile.TemporaryFile() as messages, _errors_into(messages):
        try:
            adapter = gpu.info()
        except (DeviceError, ValueError) as error:
            messages.seek(0)
            lines = dict.fromkeys(messages.read().decode(errors="replace").splitlines())
            said = " ".join(line for line in lines if "XDG_RUNTIME_DIR" not in line)
            return f"none ({error}{said and f'. The drivers said: {said}'})"
    return f"{adapter.name} ({adapter.kind}, {adapter.api})"


def _describe_matrix_unit() -> str:
    try:
        return _core.describe_matrix_unit()
    except DeviceError as error:
        return f"unusable ({error})"


def _print_info() -> None:
    print(f"replaygrad {__version__}")
    print(f"Python {platform.python_version()}, NumPy {np.__version__}, {platform.platform()}")
    print(f"instruction set: {cpu.instruction_set()}")
    print(f"matrix unit: {_describe_matrix_unit()}")
    # Flushed, so that these lines are out even if a driver then fails as it loads.
    print(f"threads: {cpu.get_num_threads()}", flush=True)
    # A driver's name may hold a sign, such as that of a trademark, which the console lacks.
    print(f"GPU: {_describe_gpu()}".encode("ascii", "backslashreplace").decode())


def _main() -> None:
    parser = argparse.ArgumentParser("python -m replaygrad", description="Try an installation.")
    commands = parser.add_subparsers(dest="command", title="commands")
    demo = commands.add_parser("demo", help="train a small CNN on generated images")
    demo.add_argument(
        "--device", choices=["cpu", "gpu"], default="cpu", help="where to train (default: cpu)"
    )
    commands.add_parser("info", help="print the version, the CPU's features and the GPU")
    options = parser.parse_args()
    if options.command == "info":
        _print_info()
    elif options.command == "demo":
        try:
            if options.device == "gpu":
                gpu.info()
            _demo.run(options.device)
        except DeviceError as error:
            parser.exit(1, f"error: {error}\n")
    else:
        parser.exit(2, parser.format_help())


if __name__ == "__main__":
    _main()
