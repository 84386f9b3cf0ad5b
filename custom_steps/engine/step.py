"""What every step of ours does around its own algorithm."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import numpy as np
import pymc as pm
from pymc.stats.convergence import SamplerWarning, WarningType
from pymc.step_methods.compound import BlockedStep, StepMethodState
from pymc.util import get_random_generator, get_value_vars_from_user_vars
from pytensor.graph.basic import Variable
from threadpoolctl import ThreadpoolController

from bnpreg.custom_steps.engine.values import Point, Values
from bnpreg.models.dirichlet import StickLabels
from bnpreg.models.distributions import VonMisesFisher
from bnpreg.models.graph import made_by, parameters
from bnpreg.models.limits import check_count

type Stats = dict[str, tuple[Any, Any]]


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def one_thread() -> AbstractContextManager:
    """Chains use the cores. One BLAS thread each also keeps draws the same however they run."""
    return _blas().limit(limits=1)


class Step(BlockedStep):
    """Builds its updaters from the graph anew for each chain, so no chain inherits anything."""

    _state_class = StepMethodState
    uses_blas = True
    _warned = False

    def __init_subclass__(cls) -> None:
        shared: Stats = {"breakdown": (bool, []), "warning": (SamplerWarning, None)}
        cls.stats_dtypes_shapes = cls.stats_dtypes_shapes | shared

    def __new__(cls, vars: Any = None, *args: Any, model: Any = None, **kwargs: Any) -> Any:
        model = pm.modelcontext(model)
        return super().__new__(cls, vars=model.value_vars if vars is None else vars, model=model)

    def __init__(
        self,
        vars: Sequence[Variable] | Variable | None = None,
        *,
        model: pm.Model | None = None,
        initial_point: Point | None = None,
        compile_kwargs: dict | None = None,
        rng: Any = None,
        compiled: dict | None = None,
    ) -> None:
        self.model = pm.modelcontext(model)
        chosen = self.candidates(self.model) if vars is None else vars
        self._allowed = get_value_vars_from_user_vars(chosen, self.model)
        self._point = initial_point or self.model.initial_point()
        self._compiled = {} if compiled is None else compiled
        self._compiled["options"] = compile_kwargs or {}
        self.rng, self.tune, self._fresh = get_random_generator(rng), False, False
        self._lengths = 0, 0
        self._build()
        self.vars = [self.model.rvs_to_values[rv] for rv in self.values.owned]
        if self.vars:
            # Compile the kernels now, or every forked chain would, and then forget the trial.
            self.step(self._point)
            self._build()
        self.tune = True

    @classmethod
    def candidates(cls, model: pm.Model) -> list[Variable]:
        """The variables to take when the user names none."""
        return model.free_RVs

    def require(self, suitable: Sequence[Variable], what: str) -> None:
        """Refuse variables that this step cannot sample."""
        wrong = sorted(rv.name for rv in self.values.allowed.difference(suitable))
        if wrong or not self.values.allowed:
            raise ValueError(f"{type(self).__name__} needs {what}; it was given {wrong or 'none'}.")

    def build(self, values: Values) -> None:
        """Make the updaters, owning through `values` what they change."""
        raise NotImplementedError

    def start(self) -> None:
        """Move a new chain away from the others, before its first update."""

    def update(self) -> dict[str, Any]:
        """Change the owned arrays and return the stats."""
        raise NotImplementedError

    def _build(self) -> None:
        self._checked = False
        self.values = Values(self.model, self._allowed, self._point, self._compiled, self.rng)
        check_start(self.values, self._point)
        with one_thread():
            self.build(self.values)

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self.tune, self._fresh, self._lengths = tune > 0, tune > 0, (tune, draws)
        self._warned = False
        self._build()

    def _advance(self, point: Point) -> tuple[Point, dict[str, Any]]:
        self.values.tuning = self.tune
        with one_thread() if self.uses_blas or self._fresh else nullcontext():
            if not self._checked:
                check_start(self.values, point)
                self._checked = True
            if self._fresh:
                self._fresh = False
                self.values.load(point)
                self.start()
                point = self.values.store()
            self.values.load(point)
            stats = self.update()
        return self.values.store(), stats

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        """A draw that cannot be computed is rejected, and its `breakdown` stat says so."""
        try:
            with np.errstate(all="ignore"):
                new, stats = self._advance(point)
            drawn = [new[name].ravel() for name, _, _ in self.values.owned.values()]
            if np.isfinite(np.concatenate(drawn)).all():
                return new, [{"breakdown": False, "warning": None} | stats]
        except (ArithmeticError, np.linalg.LinAlgError):
            pass
        if self.tune:  # What tuning has learned may be spoilt too.
            self._build()
        return point, [self._rejected()]

    def _rejected(self) -> dict[str, Any]:
        stats: dict[str, Any] = {
            name: np.zeros(shape or (), dtype)[()]
            for name, (dtype, shape) in self.stats_dtypes_shapes.items()
        }
        message = (
            f"{type(self).__name__} could not compute a draw, and repeated the last. Run diagnose."
        )
        warning = None
        if not (self.tune or self._warned):
            warning, self._warned = SamplerWarning(WarningType.BAD_ENERGY, message, "warn"), True
        return stats | {"breakdown": True, "warning": warning}

    def __getstate__(self) -> dict[str, Any]:
        # The updaters hold views of each other's arrays, which pickling would part.
        kept = ("model", "vars", "rng", "tune", "stats_dtypes", "stats_dtypes_shapes")
        return {k: v for k, v in vars(self).items() if k in kept or k.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._build()


def optional_count(name: str, count: int | None) -> int | None:
    return None if count is None else check_count(name, count, 1)


def check_start(values: Values, point: Point) -> None:
    """PyMC checks the start only for NUTS, and the kernels index arrays by labels unchecked."""
    for rv, value in values.model.rvs_to_values.items():
        if value.name not in point:
            continue
        start, fault = point[value.name], None
        if not np.isfinite(start).all():
            fault = "finite, and inside its support"
        elif made_by(rv, VonMisesFisher) and not np.allclose((start**2).sum(-1), 1, atol=1e-6):
            fault = "of length 1"
        elif made_by(rv, pm.Bernoulli, StickLabels):
            last = 1 if made_by(rv, pm.Bernoulli) else len(values.array(parameters(rv)[0]))
            fault = None if np.all((start >= 0) & (start <= last)) else f"within 0..{last}"
        if fault:
            raise ValueError(f"The initial value of {rv.name} must be {fault}; check initvals.")


def compiled_logp(values: Values, gradient: Sequence[Variable] = ()) -> Any:
    """The model's logp as a function of a point, with its gradient by these value variables."""
    model, key = values.model, ("logp", *gradient)
    if key not in values.compiled:
        outputs = [model.logp()]
        if gradient:
            outputs.append(model.dlogp([model.values_to_rvs[value] for value in gradient]))
        function = model.compile_fn(
            outputs,
            inputs=model.value_vars,
            point_fn=False,
            on_unused_input="ignore",
            **values.compiled["options"],
        )
        function.trust_input = True
        values.compiled[key] = function
    function, names = values.compiled[key], [value.name for value in model.value_vars]
    return lambda point: function(*[np.asarray(point[name]) for name in names])
