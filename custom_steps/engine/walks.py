"""Random-walk Metropolis on a few scalars in turn, under one likelihood."""

from collections.abc import Callable, Mapping
from functools import partial

from bnpreg.custom_steps.engine.moves import StepSize
from bnpreg.custom_steps.engine.values import Values

type Proposal = Callable[[float], float]  # shifts a scalar, and returns the change in its log prior


class RandomWalks:
    """After a call, whatever `log_likelihood` sets may still be that of a rejected proposal."""

    def __init__(
        self, values: Values, proposals: Mapping[str, Proposal], log_likelihood: Callable[[], float]
    ) -> None:
        self._values, self._log_likelihood = values, log_likelihood
        self._present = 0.0
        steps = {name: StepSize(0.5, 0.44) for name in proposals}
        self.moves = [
            values.move(name, partial(self._walk, propose, steps[name]), steps[name])
            for name, propose in proposals.items()
        ]

    def _walk(self, propose: Proposal, step: StepSize, reverse: bool) -> None:
        values = self._values
        restore, ratio = values.snapshot(), propose(step.scale * values.rng.standard_normal())
        proposed = self._log_likelihood()
        if accepted := values.accept(ratio + proposed - self._present):
            self._present = proposed
        else:
            restore()
        values.learn(step, float(accepted))

    def __call__(self) -> None:
        self._present = self._log_likelihood() if self.moves else 0.0
        for move in self.moves:
            move()
