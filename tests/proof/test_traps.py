"""Each trap is served rightly, or refused by its real cause."""

import keras
import numpy as np
import pytest

from support import fails, served
from support.traps import TRAPS


@pytest.mark.slow_except("negative_axis", "multi_label_logits", "any_over_the_batch", "input_named_like_a_switch")
@pytest.mark.parametrize("name", TRAPS)
def test_trap(export, tmp_path, name):
    keras.utils.set_random_seed(0)
    trap = TRAPS[name](tmp_path)
    if trap.refusal:
        with fails(*trap.refusal):
            export(**trap.recipe)
        return
    reply = served(export(**trap.recipe).path, **trap.inputs)
    for alias, expected in trap.outputs.items():
        np.testing.assert_allclose(reply[alias], expected, atol=1e-5, rtol=1e-5)
