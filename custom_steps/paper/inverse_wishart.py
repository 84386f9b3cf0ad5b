"""Li and Villani's inverse-Wishart proposal for Sigma, and their direct draw of B."""

from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.engine.family import FamilyUpdater
from bnpreg.custom_steps.engine.step import Stats, Step
from bnpreg.custom_steps.engine.values import Values
from bnpreg.custom_steps.families.covariance import Covariance, draw_inverse_wishart
from bnpreg.custom_steps.families.latent_normal import LatentNormal
from bnpreg.custom_steps.kernels import slice as hyper
from bnpreg.custom_steps.kernels.collapsed import constant, solve
from bnpreg.custom_steps.registry import families
from bnpreg.custom_steps.terms.surface import CollapsedSurface
from bnpreg.models.graph import made_by, parameters, source
from bnpreg.models.terms.coefficients import Coefficients


def _log_inverse_wishart(sigma: np.ndarray, nu: float, scale: np.ndarray) -> float:
    """Up to a constant in nu."""
    log_dets = (
        nu * np.linalg.slogdet(scale)[1] - (nu + len(sigma) + 1) * np.linalg.slogdet(sigma)[1]
    )
    return (log_dets - np.trace(np.linalg.solve(sigma, scale))) / 2


class InverseWishartProposal(Step):
    """With B integrated out, proposes the inverse Wishart that is exact for one response."""

    name = "inverse_wishart_proposal"
    default_tune_steps = 200
    stats_dtypes_shapes: Stats = {"covariance_accept": (np.float64, [])}

    @classmethod
    def candidates(cls, model: pm.Model) -> list[Variable]:
        pairs = [
            (rv, source(parameters(rv)[1])) for rv in model.free_RVs if made_by(rv, Coefficients)
        ]
        return [rv for pair in pairs if pair[1] in model.free_RVs for rv in pair]

    def build(self, values: Values) -> None:
        self.blocks: list[tuple[FamilyUpdater, Covariance, Any]] = []
        for family in families(values):
            if isinstance(family, LatentNormal) and family.covariance.free and not family.powered:
                shared = family.covariance.terms
                if (
                    len(shared) == 1
                    and getattr(shared[0], "owned", False)
                    and shared[0].work is family.work
                ):
                    self.blocks.append((family, family.covariance, shared[0]))
                    family.covariance.free = False  # so that entering only draws the scratch
        kept = {rv for _, _, surface in self.blocks for rv in (surface.scaled, surface.scaled_by)}
        values.owned = {rv: entry for rv, entry in values.owned.items() if rv in kept}

    def _assess(
        self, covariance: Covariance, surface: CollapsedSurface, sigma: np.ndarray
    ) -> tuple[float, tuple[float, np.ndarray]]:
        """Move to `sigma`. Return its log posterior, and the nu and scale proposed from there."""
        system = surface.system
        if (prior := covariance.hyper) is None:
            nu, scale, inside = float(covariance.nu), covariance.scale, 1.0
            log_prior = _log_inverse_wishart(sigma, nu, scale)
        else:  # One response's weights hold the variance that the step entered with.
            nu, scale, inside = (
                max(-2 * prior[hyper.POWER], 0),
                2 * prior[hyper.INVERSE],
                self._entered[0, 0],
            )
            log_prior = hyper.log_prior(prior, np.log(sigma[0, 0]), sigma[0, 0]) - np.log(
                sigma[0, 0]
            )
        covariance.matrix[:], system.noise[:] = sigma, inside * np.linalg.inv(sigma)
        logp = log_prior + surface.factor() + constant(system, surface.P)
        B = solve(system, np.zeros(len(system.R)))
        residual = surface.responses - (B.T * system.active) @ surface.design
        scatter = inside * (residual * system.weight) @ residual.T + surface.scatter(B)
        return logp, (nu + len(system.weight), scale + scatter)

    def update(self) -> dict[str, Any]:
        rng, accepted = self.values.rng, []
        for family, covariance, surface in self.blocks:
            family.enter()
            surface.collapse()
            old = self._entered = covariance.matrix.copy()
            logp, forward = self._assess(covariance, surface, old)
            new = draw_inverse_wishart(rng, *forward)
            new_logp, reverse = self._assess(covariance, surface, new)
            ratio = (
                new_logp
                - logp
                + _log_inverse_wishart(old, *reverse)
                - _log_inverse_wishart(new, *forward)
            )
            accepted.append(ratio > -rng.exponential())
            if not accepted[-1]:
                self._assess(covariance, surface, old)
            surface.draw()
            if covariance.hyper is not None:
                surface.system.noise[:] = 1
        return {"covariance_accept": np.mean(accepted)}
