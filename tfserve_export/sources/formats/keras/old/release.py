"""Which Keras wrote a file, and on which backend."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class KerasRelease:
    version: str  # as the file gives it
    backend: str = "tensorflow"

    @property
    def number(self) -> tuple[int, ...]:
        return tuple(int(part) for part in re.findall(r"\d+", self.version)[:3])

    @property
    def is_keras_1(self) -> bool:
        return self.number < (2,)

    @property
    def is_standalone(self) -> bool:
        """Whether it is the multi-backend Keras, which ended at 2.3. Until then tf.keras added "-tf" to its version."""
        return self.number < (2, 4) and not self.version.endswith("-tf")
