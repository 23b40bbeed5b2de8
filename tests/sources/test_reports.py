"""Models that rebuild public bug reports, and published ones that need more than their path."""

import json

import numpy as np
import pytest

from support import PUBLIC, needs_public, served

pytestmark = pytest.mark.slow

REPORTS = list(PUBLIC.parent.glob("reports/*/case.json"))
CASES = sorted([*PUBLIC.glob("harder/*/case.json"), *REPORTS])


@needs_public
@pytest.mark.parametrize("file", CASES, ids=lambda file: file.parent.name)
def test_it_matches_its_golden(export, file):
    case, golden = json.loads(file.read_text()), np.load(file.with_name("golden.npz"))
    model = {key: case[key] for key in ("inputs", "outputs", "constants")} | case.get("model", {})
    feeds = {alias: golden[f"in_{alias}"] for alias in case["inputs"]}
    feeds = {alias: each.astype(object) if each.dtype.kind == "S" else each for alias, each in feeds.items()}
    if file.parent.name == "ragged_input_savedmodel":
        lists = np.split(feeds["args_0"], feeds["args_0_1"][1:-1])
        feeds = {
            "args_0": [np.pad(each, (0, 9 - len(each))) for each in lists],
            "args_0_lengths": list(map(len, lists)),
        }
        del model["inputs"]
    for alias, values in served(export(source=file.parent / case["entry"], model=model).path, **feeds).items():
        if values.dtype == object:
            assert values.tolist() == golden[f"out_{alias}"].tolist()
        else:
            np.testing.assert_allclose(values, golden[f"out_{alias}"], atol=case.get("tolerance", 1e-4), rtol=0)


@needs_public
def test_init_finds_an_estimators_predictions(cli):
    assert cli("init", PUBLIC / "harder/estimator_ckpt/model", "--name", "census")[0] == 0
    code, out, err = cli("+recipe=census")
    assert (code, "out  probabilities" in out) == (0, True), err
