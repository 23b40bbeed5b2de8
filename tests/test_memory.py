import platform

import numpy as np
import psutil
import pytest

from support import random
from tfserve_export.core.memory import on_own_pages, set_aside


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="elsewhere the weights stay where they are")
def test_weights_that_are_set_aside_keep_their_values():
    originals = [random(3001, 3000), random(70_001, seed=1), random(5, seed=2)]
    weights = [on_own_pages(each) for each in originals]
    files_before = {each.path for each in psutil.Process().memory_maps()}
    for _ in range(2):  # as when the proof runs again without a faulty pass
        set_aside(weights)
    assert {each.path for each in psutil.Process().memory_maps()} - files_before
    for weight, original in zip(weights, originals, strict=True):
        np.testing.assert_array_equal(weight, original)
