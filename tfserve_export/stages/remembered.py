"""Let the next job of a sweep start from the last one's study, where the two would learn the same."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from tfserve_export.config.schema import Config
from tfserve_export.signature.inputs.base import InputSettings
from tfserve_export.sources.load import Trained
from tfserve_export.study.study import Study, study

# Any other key counts as a reason to study the source again, and so does any key that is added later.
_KEYS_OF_LATER_STAGES: dict[str, Any] = {
    "output": True,
    "labels": True,
    "serving": True,
    "optimize": {"rewrite", "skip", "tune", "weights"},
}


@dataclass
class LastStudy:
    """The latest study in one sweep. Each job still rewrites, writes and proves its own model."""

    _conditions: object = None
    _study: Study | None = None

    def study(self, trained: Trained, config: Config, settings: InputSettings) -> Study:
        # A head can choose among the source's outputs, so those count too.
        conditions = config.model_dump(exclude=_KEYS_OF_LATER_STAGES), trained.network.outputs, trained.provenance
        if self._study is None or conditions != self._conditions:
            self._study = None  # frees the last source's weights first
            self._study = study(trained, config, settings)
            self._conditions = conditions
        return self._study


@lru_cache(maxsize=1)
def last_study_in(sweep: Path) -> LastStudy:
    """The same for all the jobs of a sweep that run in this process."""
    return LastStudy()
