"""Let the next job of a sweep start from the last one's study, where the two would learn the same."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from tfserve_export.config.schema import Config, OptimizeSection
from tfserve_export.signature.inputs.base import InputSettings
from tfserve_export.sources.load import Trained
from tfserve_export.study.study import Study, study


@dataclass
class LastStudy:
    """The latest study in one sweep. Each job still rewrites, writes and proves its own model."""

    _conditions: object = None
    _study: Study | None = None

    def study(self, trained: Trained, config: Config, settings: InputSettings) -> Study:
        # A head can choose among the source's outputs, so those count too.
        conditions = _without_later_stages(config), trained.network.outputs, trained.provenance
        if self._study is None or conditions != self._conditions:
            self._study = None  # frees the last source's weights first
            self._study = study(trained, config, settings)
            self._conditions = conditions
        return self._study


def _without_later_stages(config: Config) -> Config:
    """The recipe, less the keys that no study reads. A change in any other key is a reason to study again."""
    optimize = OptimizeSection(compute=config.optimize.compute, fast_decode=config.optimize.fast_decode)
    return config.model_copy(update={"output": None, "labels": None, "serving": None, "optimize": optimize})


@lru_cache(maxsize=1)
def last_study_in(sweep: Path) -> LastStudy:
    """The same for all the jobs of a sweep that run in this process."""
    return LastStudy()
