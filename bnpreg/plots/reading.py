"""What the plots need to know of a model."""

from typing import Any

import numpy as np
import pandas as pd

from bnpreg.evaluation import builder_model
from bnpreg.models.spec import Regression

MOST_ROWS = 2_000


def require(model: Any, builder: str, caller: str) -> Regression:
    if builder_model(model, caller).spec.builder != builder:
        raise ValueError(
            f"{caller} needs a model from {builder}, and this one is from {model.spec.builder}. "
            "plot_partial_dependence and plot_surface draw either."
        )
    return model


def position(argument: str, given: Any, names: tuple[str, ...]) -> int:
    """Which of `names` an argument picks; the first by default."""
    if given is not None and str(given) not in names:
        raise ValueError(f"{argument}={given!r} is unknown; choose from {list(names)}.")
    return 0 if given is None else names.index(str(given))


def outcome_label(model: Regression, response: int = 0) -> str:
    """What the expected outcome is."""
    schema = model.spec.schema
    name = schema.responses[response]
    if not schema.levels or schema.numbered:
        return name
    return (
        f"P({name} = {schema.levels[1]})" if len(schema.levels) == 2 else f"{name} (class, from 0)"
    )


def some_rows(model: Regression, most: int = MOST_ROWS) -> pd.DataFrame:
    """The training table, or the same random rows of it each time."""
    return model.table.iloc[np.sort(np.random.default_rng(0).permutation(len(model.table))[:most])]
