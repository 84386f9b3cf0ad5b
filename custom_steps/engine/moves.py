"""Named moves, and what tuning learns for them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass
class StepSize:
    """A proposal's scale, which Robbins-Monro steers to a target acceptance."""

    scale: float
    target: float
    largest: float = 3.0
    count: int = 0

    def learn(self, chance: float) -> None:
        self.count += 1
        gain = 3 / (self.count + 5) ** 0.7
        self.scale = min(self.scale * math.exp(gain * (chance - self.target)), self.largest)


@dataclass
class PassRate:
    """The share of proposals that have lately passed."""

    share: float = 0.7
    count: int = 0

    def learn(self, chance: float) -> None:
        self.count += 1
        self.share += (chance - self.share) * 2.5 / (2 + self.count)


@dataclass
class Correction:
    """How a move fares under a surrogate, and how far it reaches where true slopes guide it."""

    passes: PassRate = field(default_factory=PassRate)
    reach: StepSize = field(default_factory=lambda: StepSize(1.0, 0.5, 10.0))


@dataclass(eq=False)
class Move:
    """An update that leaves the posterior unchanged.

    A term's move keeps the working residual in step. With `reverse` it runs its parts backwards,
    so that a coin between the two calls is reversible and Metropolis can correct it.
    """

    name: str
    run: Callable[[bool], Any]
    state: Any = None  # a dataclass of all that tuning learns for it
    terms: Sequence[Any] = ()  # to evaluate again if it is undone
    exact: bool = False  # whether it needs no correction under a surrogate
    correction: Correction = field(default_factory=Correction)

    def __call__(self, reverse: bool = False) -> Any:
        return self.run(reverse)
