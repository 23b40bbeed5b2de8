"""The number that a job hands to a sweeper that searches, such as Optuna's."""

import math

from tfserve_export.core.scores import measure_of, merit
from tfserve_export.sweep.outcome import Outcome

_UNSCORED = 1e12  # as in the ranking, no latency makes up for having no score


def objective(outcome: Outcome, *, maximize: bool) -> float:
    """The number that a sweeper optimises.

    In either direction, the better model wins: an error to minimise, or a merit to maximise.
    """
    if outcome.exit_code:
        error = math.inf
    elif measure := measure_of(outcome.metrics):
        value = outcome.metrics[measure]
        if maximize:
            return merit(measure, value)
        error = value if measure == "mae" else 1 - value
    else:
        error = _UNSCORED + outcome.metrics["latency_ms"]
    return -error if maximize else error
