"""The effects of groups that the training rows lack."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from bnpreg.models.dirichlet import log_weights


@dataclass(frozen=True)
class Population:
    """Each draw's distribution of the effects: a normal with this `sd`, or weighted `atoms`."""

    sd: np.ndarray | None = None
    atoms: np.ndarray | None = None
    log_weights: np.ndarray | None = None

    @classmethod
    def of_dp(cls, posterior: xr.Dataset, name: str) -> "Population":
        weights = log_weights(posterior[f"{name}_sticks"].values, np)
        return cls(atoms=posterior[f"{name}_atoms"].values, log_weights=weights)

    def draw(self, name: str, labels: Sequence[Any], seed: int) -> np.ndarray:
        """Chain by draw by label. A group's effects depend on its label, not on other groups."""
        keys = (zlib.crc32(f"{name} {label}".encode(errors="replace")) for label in labels)
        rngs = [np.random.default_rng([seed, key]) for key in keys]
        if self.sd is not None:
            return np.stack([self.sd * rng.standard_normal(self.sd.shape) for rng in rngs], -1)
        assert self.atoms is not None and self.log_weights is not None
        ends = np.exp(self.log_weights).cumsum(-1)[..., :-1]
        chosen = [(rng.random((*ends.shape[:2], 1)) > ends).sum(-1) for rng in rngs]
        return np.take_along_axis(self.atoms, np.stack(chosen, -1), -1)
