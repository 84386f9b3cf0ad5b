"""The degrees of freedom and the skew of a noise."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.engine.values import Values, fixed, multiply
from bnpreg.custom_steps.engine.walks import Proposal
from bnpreg.custom_steps.kernels.slice import FREE, LOG_SQUARE, VALUE
from bnpreg.models.families.outcomes import Latent
from bnpreg.models.families.student import locations, log_variances
from bnpreg.models.graph import parameters, source


def _standard_log_normal() -> np.ndarray:
    hyper = fixed(1.0)
    hyper[LOG_SQUARE] += 0.5
    return hyper


@dataclass
class StudentShape:
    """As the transform's move sees them. For one that is absent or fixed, a stand-in
    on which no row depends."""

    df: np.ndarray = field(default_factory=_standard_log_normal)
    skew: np.ndarray = field(default_factory=lambda: np.zeros(()))
    skew_prior: Sequence[np.ndarray] = (np.zeros(()), np.ones(()))  # its mean and sd


class StudentParameters:
    """Owns those that it can, and has a proposal for each."""

    def __init__(self, values: Values, rv: Variable) -> None:
        z = Latent(*parameters(rv))
        atoms = source(z.variances)
        df, skew = atoms.owner.inputs[:2]
        self.skew, alone = source(z.locations).owner is atoms.owner, values.graph.only(atoms, rv)
        alone = alone and (not self.skew or values.graph.only(source(z.locations), rv))
        self.df, self.noncentrality = values.hyper(df, *[atoms] * alone), values.array(skew)
        self.student, self.proposals = StudentShape(), dict[str, Proposal]()
        if self.df[FREE]:
            self.student.df = self.df
            self.proposals["degrees of freedom"] = partial(multiply, self.df)
        if free := self.skew and alone and values.can_own(skew, atoms, family=pm.Normal):
            values.own(skew)
            self.student.skew = self.noncentrality
            self.student.skew_prior = [values.array(value) for value in parameters(source(skew))]
            self.proposals["skew"] = self._shift_skew
        self.follows_scale = free or not self.skew
        self._free = np.array([self.df[FREE], self.df[FREE], free])[:, None]

    def atoms(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Their variances, their locations, and slopes by a free log df and skew."""
        logs, turns = log_variances(self.df[VALUE])
        tilts = locations(logs, 1.0, np)
        places = tilts * self.noncentrality
        slopes = [turns, (places + self.noncentrality) * turns / 2, tilts]
        return np.exp(logs), places, self._free * slopes

    def _shift_skew(self, amount: float) -> float:
        """Return the change in its log prior."""
        mean, sd = self.student.skew_prior
        self.noncentrality += amount
        return -amount * (self.noncentrality - mean - amount / 2) / sd**2

    def watch(self) -> list[np.ndarray]:
        return [np.append(np.log(self.df[VALUE]), self.noncentrality)]
