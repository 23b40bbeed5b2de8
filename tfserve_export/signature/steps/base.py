"""What every step has."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

import numpy as np
import tensorflow as tf

from tfserve_export.config.steps import StepSection

Keys = TypeVar("Keys", bound=StepSection)


class Step(ABC, Generic[Keys]):
    """Changes values on their way to the model, or from it. The proof holds `apply` to `expected`."""

    def __init__(self, settings: Keys) -> None:
        self.settings = settings

    @abstractmethod
    def apply(self, batch: tf.Tensor) -> tf.Tensor:
        """The graph code."""

    @abstractmethod
    def expected(self, row: np.ndarray) -> np.ndarray:
        """The same for one row, without the batch axis. Raises ValueError for a row that it cannot take."""
