"""A format of one's own under the proof, the study that a sweep's jobs share, and the codes of findings."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from support import codes, random, save_frozen, v1
from tfserve_export import CheckFailed, Finding, pipeline
from tfserve_export.artefacts.base import Artefact, LoadedArtefact, Opened
from tfserve_export.config.compose import compose
from tfserve_export.core.copies import Copies
from tfserve_export.core.findings import error
from tfserve_export.graph.graph import Graph
from tfserve_export.stages import remembered


@pytest.fixture
def arguments():
    def build():
        tf.matmul(v1.placeholder(tf.float32, [None, 3], "x"), random(3, 4), name="y")

    return [f"source={save_frozen(build)}", "+model.outputs.y=y"]


class LoadedMatrix(LoadedArtefact):
    def __init__(self, folder, signatures):
        self.folder, self.signatures = folder, signatures
        self._matrix = np.load(folder / "matrix.npy")

    def run(self, feeds, key="serving_default", only=()):
        return {"y": feeds["x"] @ self._matrix}

    def close(self):
        del self._matrix


class Matrix(Artefact):
    """A format for models that are one matrix product."""

    name = "matrix"

    def __init__(self, factor):
        self._factor = factor

    def suitable_passes(self, passes, optimize):
        return [each for each in passes if each.kind == "repair"]

    def write(self, servable, folder):
        (product,) = servable.network.of_type("MatMul")
        np.save(folder / "matrix.npy", servable.network.value(product.input[1]) * self._factor)
        self._signatures = servable.signatures

    def erase(self, folder):
        (folder / "matrix.npy").unlink(missing_ok=True)

    def load(self, folder):
        return LoadedMatrix(folder, self._signatures)

    def open(self, folder):
        return Opened([], self.load(folder), Graph())

    def wrongly_stored(self, servable, folder):
        return []


def built_as(artefact, arguments):
    config = compose(arguments)
    with Copies() as copies:
        trained = pipeline._loaded(config, None, copies)
    Path("version").mkdir()
    return pipeline._build(pipeline.plan_signature(trained, config), artefact, Path("version"), live=Path("none"))


def test_another_format_goes_through_the_same_proof(arguments):
    proved = built_as(Matrix(factor=1), arguments)
    assert {"request", "rows", "repeat", "warm-up", "parity"} <= set(codes(proved.checks, "ok"))
    assert not Path("version/saved_model.pb").exists()


def test_another_format_that_writes_wrongly_is_refused(arguments):
    with pytest.raises(CheckFailed) as failure:
        built_as(Matrix(factor=1.01), arguments)
    assert codes(failure.value.findings, "error") == ["parity.differs"]


@pytest.mark.parametrize(
    ("second_job", "change", "studies"),
    [("sweep/job_1", "optimize=none", 1), ("sweep/job_1", "verify.atol=0.01", 2), ("later/job_0", "optimize=none", 2)],
)
def test_a_job_shares_the_last_study_only_where_it_would_learn_the_same(
    arguments, monkeypatch, second_job, change, studies
):
    calls, study = [], remembered.study
    monkeypatch.setattr(remembered, "study", lambda *given: calls.append(given) or study(*given))
    pipeline.run(compose(arguments), trial_dir=Path.cwd() / "sweep/job_0")
    second = pipeline.run(compose([*arguments, change]), trial_dir=Path.cwd() / second_job)
    assert len(calls) == studies
    assert "parity" in codes(second.checks, "ok")


def test_a_code_starts_with_its_check():
    finding = error("rows.mixed", "Rows mix.", "Fix it.")
    assert (finding.check, finding.code) == ("rows", "rows.mixed")
    assert replace(finding, message="Other words.").code == "rows.mixed"


def test_a_finding_that_was_stored_without_a_code_takes_that_of_its_check():
    assert Finding(check="rows", level="ok", message="", remedy="").code == "rows"
