"""Labels that would score clearly better in another order are a question."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from support import asked, rows, save_model
from tfserve_export.metrics.order import better_order

NAMES = [*"abcdefghi", "sea lion"]


@pytest.mark.slow_except("True")
@pytest.mark.parametrize("in_a_file", [False, True])
def test_two_swapped_labels_of_ten(export, in_a_file):
    swapped = [NAMES[1], NAMES[0], *NAMES[2:]]
    Path("labels.txt").write_text("\n".join(swapped))
    samples = [{"x": np.eye(10)[index].tolist(), "label": name} for index, name in enumerate(NAMES)] * 3
    Path("samples.jsonl").write_text("\n".join(map(json.dumps, samples)))
    recipe = {
        "source": save_model(lambda: ({"x": (x := rows(10))}, {"y": x * 2})),
        "labels": {"file": "labels.txt"} if in_a_file else {"names": swapped},
        "verify": {"samples": "samples.jsonl"},
    }
    question = asked(export, **recipe)["verify.accept.labels"]
    assert "scores 80.0% on 30 samples, and mostly answers b for a" in question.seen
    assert [export(setting, **recipe).metrics["accuracy"] for setting in question.settings] == [0.8, 1]


def test_labels_that_are_shifted_by_one():
    assert better_order(Counter({(index, index + 1): 4 for index in range(3)})) == {0: 1, 1: 2, 2: 3, 3: 0}


@pytest.mark.parametrize(("classes", "samples", "skill"), [(2, 200, 0), (10, 30, 0), (10, 500, 0.3), (1000, 1000, 0.5)])
def test_a_weak_model_meets_no_question(classes, samples, skill):
    rng = np.random.default_rng(0)
    for _ in range(50):
        labelled = rng.integers(classes, size=samples)
        answered = np.where(rng.random(samples) < skill, labelled, rng.integers(classes, size=samples))
        assert not better_order(Counter(zip(answered.tolist(), labelled.tolist(), strict=True)))
