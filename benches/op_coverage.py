"""Counts how many of PyTorch's real-valued, deterministic ops exist here.

PyTorch's ops are the distinct names in its OpInfo database, from which its own tests run. The
kinds in `LEFT_OUT` are taken away, and nothing else: factorizations, 3-d layers, small dtypes and
prototypes all count. An op exists if `replaygrad` or its `Tensor` has that very name.

It needs PyTorch and `expecttest`. `--missing` lists the ops that do not exist.
"""

import argparse
import operator
import re

from torch.testing._internal.common_methods_invocations import op_db

import replaygrad as rg

LEFT_OUT = {
    "complex": r"angle|c(double|float|half)|complex|conj(_physical)?|imag|(is)?real|polar"
    r"|resolve_(conj|neg)|view_as_(complex|real)|linalg\.eig(vals)?",
    "FFT": r"fft\..*|i?stft",
    "sparse": r"sparse\..*|to_sparse",
    "random": r"bernoulli|cauchy|exponential|geometric|(log_)?normal|multinomial|uniform|rand.*"
    r"|(pca|svd)_lowrank|nn\.functional\.(.*dropout.*|fractional_max_pool.*|rrelu)",
    "private": r"_[^_].*|torch\..*|jiterator_.*|.*_backward",
}


def exists(name: str) -> bool:
    """Whether it is a function of the package or of one of its modules, or a member of `Tensor`."""
    try:
        operator.attrgetter(name)(rg)
    except AttributeError:
        return hasattr(rg.Tensor, name)
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--missing", action="store_true", help="list the ops that do not exist")
    options = parser.parse_args()
    names = {op.name for op in op_db}
    print(f"{len(names)} names in OpInfo")
    for kind, pattern in LEFT_OUT.items():
        matches = {name for name in names if re.fullmatch(pattern, name)}
        print(f"{len(matches)} left out as {kind}")
        names -= matches
    missing = sorted(name for name in names if not exists(name))
    count = len(names) - len(missing)
    print(f"{count} of the other {len(names)} exist: {count / len(names):.1%}")
    if options.missing:
        print(*missing, sep="\n")


if __name__ == "__main__":
    main()
