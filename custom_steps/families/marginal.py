"""Our noise under weights, delayed entry or zero inflation, with labels and responses summed out.

A power of a row's likelihood, or a ratio or a sum of two, leaves no latent variable that would make
it normal. So the terms move against a surrogate, and the noise's scalars by Metropolis. A DP's
atoms and a learned transform are read, and left to another step.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from bnpreg.custom_steps.engine.surrogate import BURN_IN, Surrogate
from bnpreg.custom_steps.engine.values import Values, multiply
from bnpreg.custom_steps.engine.walks import RandomWalks
from bnpreg.custom_steps.engine.working import Working
from bnpreg.custom_steps.families.bounds import latent_bounds, read_gaps, read_record
from bnpreg.custom_steps.families.covariance import Covariance
from bnpreg.custom_steps.families.latent_normal import read_log_variance
from bnpreg.custom_steps.families.student_shape import StudentParameters
from bnpreg.custom_steps.families.summed import Summed
from bnpreg.custom_steps.kernels.families import measure
from bnpreg.custom_steps.kernels.jit import bind
from bnpreg.custom_steps.kernels.layers import Mixed
from bnpreg.custom_steps.kernels.slice import FREE, VALUE
from bnpreg.models.constants import is_random
from bnpreg.models.dirichlet import log_weights
from bnpreg.models.families.layers import Layers
from bnpreg.models.families.ordinal import cutpoints_from
from bnpreg.models.families.outcomes import FAR, ContinuousRV, Latent, VectorRV
from bnpreg.models.families.student import StudentAtoms
from bnpreg.models.graph import made_by, parameters, source


class Marginal(Summed):
    distributions: tuple = (ContinuousRV,)

    @classmethod
    def match(cls, values: Values, layers: Layers) -> bool:
        return super().match(values, layers) and not made_by(layers.core, VectorRV)

    def build(self) -> None:
        values, z, n = self.values, Latent(*parameters(self.rv)), len(self.y)
        self._gaps = read_gaps(values, z.limits, self.rv)
        self._limits = values.array(z.limits) if self._gaps is None else np.empty(0)
        self._student = None
        if made_by(source(z.variances), StudentAtoms):
            self._student = StudentParameters(values, self.rv)
        else:
            self._atoms = [values.array(own) for own in (z.variances, z.locations, z.floor)]
        self._sticks = values.array(z.sticks)

        limit, total = read_log_variance(values, z.log_variance, self.rv)
        ends = np.zeros((3, n))
        entry = ends[2] if self.layers.record and self.layers.record.entry.ndim else ends[2, :0]
        atoms, scratch = np.zeros((3, len(self._sticks) + 1)), np.zeros((3, n))
        self.rows = Mixed._make(
            [*ends[:2], entry, *np.zeros((2, n)), limit, np.ones(1), atoms, scratch, False]
        )
        self.surrogate = self._surrogate(self.work, self.rows, 0.0, BURN_IN // 3)
        self.rows = self.rows._replace(mean=self.surrogate.fit.mean)
        self._varying: Surrogate | None = None
        if is_random(total):
            self.log_variance = self.predictor("log_variance", total, work := Working(1, n))
            self._varying = self._surrogate(work, self.rows._replace(by_variance=True), 0.3, 0)
        else:
            self.rows.log_variance[:] = values.constant(total)

        self.covariance = Covariance(values, z.variance, self.rv, self.terms, True)
        proposals: dict[str, Callable] = dict(self._student.proposals) if self._student else {}
        if self.covariance.free:
            proposals["variance"] = self.covariance.multiply
        for j, gap in enumerate(() if self._gaps is None else self._gaps):
            proposals |= {f"gap {j}": partial(multiply, gap)} if gap[FREE] else {}
        fit = self.surrogate.fit
        self._measure = bind(measure, self.surrogate.rows, fit.mean, fit.trial_error, fit.slopes)
        self._walks = RandomWalks(values, proposals, self._log_likelihood)
        self._cut, self._placed = np.empty(0), False
        if len(proposals) <= 1:  # Each one's slope takes an evaluation of its own.
            self.join(proposals)

    def _surrogate(self, work: Working, rows: Mixed, sd: float, burn_in: int) -> Surrogate:
        return Surrogate(self.values, work, self.adjusted(rows), 0.0, sd, burn_in)

    def kernel_cost(self) -> float:
        return 20 * self.rows.atoms.shape[1] * (1 + bool(len(self.rows.entry)))

    def own_cost(self) -> float:
        calls = 0 if self._joint else 4 + len(self._walks.moves) + 4 * bool(self._varying)
        return super().own_cost() + calls * (self.kernel_cost() + 20_000 / len(self.y))

    def prepare(self) -> float:
        self._set()
        return 0.0

    def _set(self, new_data: bool = False) -> None:
        """Bring the rows' likelihood up to date with the noise's variables."""
        rows, gaps = self.rows, self._gaps
        limits = self._limits if gaps is None else cutpoints_from(gaps[:, VALUE], np)
        if new_data or not np.array_equal(limits, self._cut):
            (rows.lower[:], rows.upper[:]), self._cut = latent_bounds(self, limits), limits.copy()
            if len(rows.entry) and (record := read_record(self)):
                rows.entry[:] = self.rv.owner.op.threshold(record.entry, limits, np)
        variances, locations, floor = (
            (*self._student.atoms()[:2], 0) if self._student else self._atoms
        )
        rows.atoms[1], rows.atoms[2] = locations, (floor + variances) ** -0.5
        rows.root[:] = self.covariance.matrix[0, 0] ** -0.5

    def _log_likelihood(self) -> float:
        self._set()
        return self._measure()

    def refresh(self, mean: np.ndarray) -> None:
        rows, fit = self.rows, self.surrogate.fit
        fit.mean[:], rows.atoms[0] = mean[0], log_weights(self._sticks, np)
        if self._varying:
            rows.log_variance[:] = self._varying.fit.mean[:] = self.log_variance.evaluate(True)[0]
        self._set(self.new_data)
        if not self._placed:  # The first surrogate lies around the rows' own responses.
            ends = np.array([rows.lower, rows.upper])
            known = np.abs(ends) < 1e-10 * FAR
            fit.centre[:] = (ends * known).sum(0) / np.maximum(known.sum(0), 1)
            fit.above[:] = fit.below[:] = self.surrogate.scale = fit.centre.std() or 1.0
            self._placed = True

    def disperse(self) -> None:
        if self.covariance.free:
            self.covariance.matrix[:] = self.surrogate.scale**2

    def update(self, first: bool) -> None:
        if self.joined():
            return
        if not self.surrogate.burning_in():
            self._walks()
            self._set()
            if self._varying and self.log_variance.moving:
                self._varying.open(True)
                self.log_variance.sweep()
                self.rows.log_variance[:] = self._varying.fit.mean
        self.inflate()
        self.surrogate.open(True)

    def watch(self) -> list[np.ndarray]:
        shape = self._student.watch() if self._student else []
        return [np.log(self.rows.root), *shape] + [self._cut[1:-1]] * (self._gaps is not None)
