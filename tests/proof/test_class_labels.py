from pathlib import Path

import numpy as np
import pytest

from tfserve_export import InputError
from tfserve_export.core.scores import Answer
from tfserve_export.data.records import Record
from tfserve_export.metrics.classes import ClassScorer


def accuracy(labels, names):
    scorer = ClassScorer(Answer(output="y", reading="argmax", labels=names, classes=3), Path("a.csv"))
    for at, label in enumerate(labels):
        scorer.add(Record(f"a.csv:{at + 1}", label=label), {"y": np.eye(3)[at]})
    return scorer.metrics()["accuracy"]


@pytest.mark.parametrize("names", [(), ("cat", "dog", "fox")])
def test_labels_that_count_from_one_are_refused(names):
    with pytest.raises(InputError, match=r"a\.csv:3 has the label '3'.*an index from 0 to 2"):
        accuracy(["1", "2", "3"], names)


def test_a_label_is_a_name_in_any_case_or_an_index():
    assert accuracy(["CAT", "1.0", "dog"], ("cat", "dog", "fox")) == 2 / 3
