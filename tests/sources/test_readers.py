"""Which reader takes a path, and that a new format needs nothing but a reader and its place in the list."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import tensorflow as tf

from support import served
from tfserve_export import InputError
from tfserve_export.config.inputs import TensorSettings
from tfserve_export.config.model import ModelSection, RestoreSection
from tfserve_export.graph.graph import Graph
from tfserve_export.sources import locate
from tfserve_export.sources.location import Location
from tfserve_export.sources.reader import Reader, ReadOptions
from tfserve_export.sources.source import Endpoints, Source


class MatrixReader(Reader):
    name = "matrix"
    suffixes = (".npy",)

    def recognise(self, path, options):
        return Location(path=path, name=path.stem, files=[path]) if path.suffix == ".npy" else None

    def read(self, location, options):
        matrix = np.load(location.path)
        with tf.Graph().as_default() as live:
            x = tf.compat.v1.placeholder(tf.float32, (None, len(matrix)))
            y = x @ matrix
        graph, endpoints = Graph.from_proto(live.as_graph_def()), Endpoints({"x": x.name}, {"y": y.name})
        return Source(location=location, format=self.name, graph=graph, signatures={"model": endpoints})


def write(*names):
    for file in map(Path, names):
        file.parent.mkdir(parents=True, exist_ok=True)
        if file.suffix == ".h5":
            h5py.File(file, "w").close()
        else:
            file.write_text('{"class_name": "Sequential"}' if file.suffix == ".json" else "")


def located(path, step="latest"):
    options = ReadOptions(model=ModelSection(), input=TensorSettings(), restore=RestoreSection(step=step))
    reader, location = locate.locate(Path(path), options)
    return reader.name, location.path.as_posix()


def test_a_new_format_is_one_reader(export, monkeypatch):
    monkeypatch.setattr(locate, "READERS", [MatrixReader(), *locate.READERS])
    Path("handed_over").mkdir()
    np.save("handed_over/linear.npy", np.float32([[1, 2], [3, 4]]))
    result = export("source=handed_over")
    assert result.path.parent.name == "linear"
    assert served(result.path, x=[[1, 10]])["y"].tolist() == [[31, 42]]


SAVED_MODEL = ["m/1/saved_model.pb", "m/2/saved_model.pb", "m/2/variables/variables.index"]
CHECKPOINTS = ["m/run-1.index", "m/run-2.index", "m/run-1.meta", "m/checkpoint", "m/frozen.pb", "m/best.h5"]
ARCHIVE = ["m/config.json", "m/metadata.json", "m/model.weights.h5"]


@pytest.mark.parametrize(
    ("files", "path", "expected"),
    [
        (SAVED_MODEL, "m", ("SavedModel", "m/2")),
        (SAVED_MODEL, "m/1/saved_model.pb", ("SavedModel", "m/1")),
        (SAVED_MODEL, "m/2/variables/variables", ("SavedModel", "m/2")),
        (CHECKPOINTS, "m", ("checkpoint", "m/run-2")),
        (CHECKPOINTS, "m/checkpoint", ("checkpoint", "m/run-2")),
        (CHECKPOINTS, "m/run", ("checkpoint", "m/run-2")),
        (CHECKPOINTS, "m/run-1.meta", ("checkpoint", "m/run-1")),
        (CHECKPOINTS, "m/frozen.pb", ("frozen graph", "m/frozen.pb")),
        (CHECKPOINTS, "m/best.h5", ("Keras file", "m/best.h5")),
        (ARCHIVE, "m", ("Keras file", "m")),
        (ARCHIVE, "m/config.json", ("Keras file", "m")),
        (["m/net.json", "m/net.h5"], "m/net.json", ("Keras file", "m/net.h5")),
        (["m/net.PB", "m/labels.txt"], "m", ("frozen graph", "m/net.PB")),
    ],
)
def test_the_reader_that_takes_a_path(files, path, expected):
    write(*files)
    assert located(path) == expected


def test_a_step_chooses_the_version_and_not_also_a_checkpoint_in_it():
    write("m/1/export-7.index", "m/2/export-9.index")
    assert located("m", step=1) == ("checkpoint", "m/1/export-7")


def test_a_state_file_that_is_not_text_is_never_passed_over():
    write(*CHECKPOINTS)
    Path("m/checkpoint").write_text('model_checkpoint_path: "run-1"', encoding="utf-8-sig")
    assert located("m") == ("checkpoint", "m/run-1")
    Path("m/checkpoint").write_text('model_checkpoint_path: "run-1"', encoding="utf-16")
    with pytest.raises(InputError, match=r"checkpoint is not UTF-8 text.*restore\.step"):
        located("m")
    assert located("m", step=1) == ("checkpoint", "m/run-1")
