"""Times replaygrad's training step beside PyTorch's and JAX's, and prints Markdown tables.

Run it with nothing else on the machine. The peers need torch, jax, optax and, for torch.compile, a
C++ compiler. They may live in another environment: see --peer-python.
"""

import argparse
import math
import sys

import report
from contenders import CONTENDERS
from measurement import DisagreementError, Settings, measure
from processes import WorkerError, available_cpus
from workloads import WORKLOADS


def parse_options() -> tuple[list[str], Settings]:
    """Returns the names of the chosen workloads, and how to measure them."""
    cpus = len(available_cpus())
    parser = argparse.ArgumentParser(description=__doc__)
    for option, names in (("--workloads", WORKLOADS), ("--frameworks", CONTENDERS)):
        parser.add_argument(
            option,
            nargs="+",
            choices=list(names),
            default=list(names),
            metavar="NAME",
            help="any of %(choices)s (default: all)",
        )
    parser.add_argument(
        "--rounds", type=int, default=7, help="turns for each framework (default: %(default)s)"
    )
    parser.add_argument(
        "--seconds", type=float, default=0.3, help="length of a turn (default: %(default)s)"
    )
    parser.add_argument(
        "--threads", type=int, default=cpus, help="for every framework (default: %(default)s)"
    )
    parser.add_argument(
        "--peer-python",
        default=sys.executable,
        metavar="PATH",
        help="the interpreter that has PyTorch and JAX (default: this one)",
    )
    options = parser.parse_args()

    contenders = [contender for name, contender in CONTENDERS.items() if name in options.frameworks]
    if not any(contender.is_peer and contender.once_a_step for contender in contenders):
        parser.error("--frameworks needs a peer that is called once a step, to compare with")
    if options.rounds < 1 or not 0 < options.seconds < math.inf:
        parser.error("--rounds and --seconds must be positive and finite")
    if not 1 <= options.threads <= cpus:
        parser.error(f"--threads must be from 1 to {cpus}, the number of CPUs available")
    return options.workloads, Settings(
        contenders, options.threads, options.rounds, options.seconds, options.peer_python
    )


def main() -> None:
    names, settings = parse_options()
    results = {}
    for name in names:
        print(name, file=sys.stderr)
        try:
            results[name] = measure(WORKLOADS[name], settings)
        except (DisagreementError, WorkerError) as error:
            sys.exit(f"error: {name}: {error}")
    print(report.render(results, settings))


if __name__ == "__main__":
    main()
