"""A time to an event, which some rows did not reach."""

from bnpreg.models.data.column_checks import refuse_values
from bnpreg.models.data.columns import Column
from bnpreg.models.families.continuous import ContinuousOutcome


class SurvivalOutcome(ContinuousOutcome):
    def check(self, column: Column) -> None:
        mend = (
            "A time must be positive: give an event on the first day half a day, or drop the row."
        )
        refuse_values(column, column.values <= 0, "zero or negative", mend)


SURVIVAL = SurvivalOutcome("survival", discrete=False, needs=("event",), transform="log")
