"""Prints each requirement in pyproject.toml, pinned to the oldest version that it allows.

Two floors for one package give two pins, which no installer can satisfy.
"""

import sys
import tomllib
from pathlib import Path


def main() -> None:
    settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
    project = settings["project"]
    groups = [settings["build-system"]["requires"], project["dependencies"]]
    groups += project["optional-dependencies"].values()
    for requirement in sorted({requirement for group in groups for requirement in group}):
        if ">=" not in requirement:
            sys.exit(f"{requirement} has no floor; give it one with >= in pyproject.toml")
        print(requirement.replace(">=", "==", 1))


if __name__ == "__main__":
    main()
