"""Geweke's test of each move alone at full length, and again with an error of 10% planted in it.

    python benchmarks/sharpness.py [part of a case's name ...] [--error 1.5] [--chains 1000 5000]

Every random number of the move under test is bent as if its log ratio were 1.1 times the true one.
That needs kernels compiled with a switch, so they get a cache of their own.
"""

import argparse
import json
import math
import os
import sys
import tempfile
from pathlib import Path

os.environ["NUMBA_CACHE_DIR"] = (cache := tempfile.TemporaryDirectory()).name
os.environ["PYTENSOR_FLAGS"] = "mode=FAST_COMPILE,cxx="
sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))

import numpy as np
import pytest
import single_moves

from bnpreg.custom_steps.engine import values
from bnpreg.custom_steps.kernels import random
from bnpreg.custom_steps.kernels import slice as slices
from bnpreg.custom_steps.kernels.jit import leaf

ERROR = 1.1
CHAINS = 1_000, 5_000, 25_000  # in turn, until the error shows; the move as it is takes the second
right_normal, right_accept, right_choose = random.normal, random.accept, random.choose
right_exponential = random.exponential


@leaf
def factor(state):
    """A fifth word of the generator's state is the switch."""
    return ERROR if state[4] else 1.0


@leaf
def normal(state):
    return right_normal(state) / math.sqrt(factor(state))


@leaf
def accept(state, log_ratio):
    return right_accept(state, factor(state) * log_ratio)


@leaf
def choose(state, logs):
    for k in range(len(logs)):
        logs[k] *= factor(state)
    return right_choose(state, logs)


@leaf
def depth(state):
    """Of a slice."""
    return right_exponential(state) / factor(state)


class Generator(np.random.Generator):
    """The same for the moves that are written in Python."""

    factor = 1.0

    def standard_normal(self, *arguments):
        return super().standard_normal(*arguments) / self.factor**0.5

    def chisquare(self, df):
        return super().chisquare(self.factor * df) / self.factor


def plant(step, move, reverse):
    own = step.values
    own.state[4], own.rng.factor = 1, ERROR
    result = move.run(reverse)
    own.state[4], own.rng.factor = 0, 1.0
    return result


def install():
    for name, module in list(sys.modules.items()):
        if name.startswith("bnpreg.custom_steps") and module is not random:
            for key, bent in {"normal": normal, "accept": accept, "choose": choose}.items():
                if vars(module).get(key) is vars(random)[key]:
                    setattr(module, key, bent)
    slices.exponential, right_init, right_test = depth, values.Values.__init__, values.Values.accept

    def init(self, *arguments):
        right_init(self, *arguments)
        self.state, self.rng = (
            np.append(self.state, np.uint64(0)),
            Generator(self.rng.bit_generator),
        )

    values.Values.__init__ = init
    values.Values.accept = lambda self, ratio: right_test(self, self.rng.factor * ratio)


def largest(result):
    return round(max(map(abs, result.z.values())), 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[""])
    parser.add_argument("--error", type=float, default=ERROR)
    parser.add_argument("--chains", nargs="+", type=int, default=CHAINS)
    given = parser.parse_args()
    ERROR = given.error
    install()
    for case in single_moves.CASES:
        if not any(part in "-".join(case) for part in given.parts):
            continue
        with pytest.MonkeyPatch.context() as patch:
            for chains in given.chains:
                wrong = single_moves.run(patch, case, plant, chains=chains, rounds=4)
                if wrong.failures:
                    break
            right = single_moves.run(patch, case, chains=given.chains[:2][-1], rounds=4)
        found = {"case": "-".join(case), "chains": chains, "limit": round(right.limit, 1)}
        found |= {"z": largest(right), "planted_z": largest(wrong)}
        print(
            json.dumps(found | {"passes": not right.failures, "caught": bool(wrong.failures)}),
            flush=True,
        )
