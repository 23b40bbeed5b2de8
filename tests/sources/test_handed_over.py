"""Models in archives and deep in folders, and files of other frameworks."""

import gzip
import io
import json
import pickle
import shlex
import shutil
import struct
import tarfile
import tempfile
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import tensorflow as tf

from support import FIXTURES, asked, rows, save_frozen, save_model, served, variable
from tfserve_export import InputError
from tfserve_export.config.compose import compose
from tfserve_export.config.inputs import TensorSettings
from tfserve_export.config.model import ModelSection, RestoreSection
from tfserve_export.core import archives
from tfserve_export.core.copies import Copies
from tfserve_export.sources.foreign import foreign_format
from tfserve_export.sources.locate import locate
from tfserve_export.sources.reader import ReadOptions

HDF5 = object()
APPLE_DOUBLE = b"\0\x05\x16\x07"


@pytest.fixture(autouse=True)
def nothing_is_left_behind(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield
    assert [each for each in folder.iterdir() if each.is_dir() and each.name != "__pycache__"] == []


def save_multiplier(folder, factor):
    def build():
        x = rows()
        return {"x": x}, {"y": x * variable("factor", np.float32([factor] * 3))}

    return save_model(build, folder)


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        if content is HDF5:
            with h5py.File(name, "w") as file:
                file.attrs["model_config"] = "{}"
        else:
            Path(name).write_bytes(content)


def zipped(files, method=zipfile.ZIP_DEFLATED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return stream.getvalue()


def tarred(files, **attributes):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            for key, value in attributes.items():
                setattr(member, key, value)
            archive.addfile(member, io.BytesIO(content))
    return stream.getvalue()


def gzipped_tar(files):
    return gzip.compress(tarred(files))


def located(path):
    options = ReadOptions(model=ModelSection(), input=TensorSettings(), restore=RestoreSection())
    with Copies() as copies:
        location = locate(copies.opened(Path(path).absolute()), options)[1]
        return copies.named(location.path).relative_to(Path.cwd()).as_posix(), location.name


def unpacked(content, name="model.zip"):
    Path(name).write_bytes(content)
    with Copies() as copies:
        folder = copies.opened(Path(name).absolute())
        return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_a_zipped_saved_model_from_init_to_its_manifest(cli, export):
    save_multiplier("download/model.savedmodel", 2)
    write({"download/labels.txt": b"0 Class 1\n1 Class 2\n2 Class 3\n", "download/._labels.txt": APPLE_DOUBLE})
    archive = Path(shutil.make_archive("converted", "zip", "download")).rename("Converted.ZIP").absolute()
    assert json.loads(cli("inspect", archive, "--json")[1])["path"] == f"{archive}/model.savedmodel"
    assert cli("init", archive.name)[0] == 0
    assert 'labels: {file: "Converted.ZIP/labels.txt"}' in Path("recipes/Converted.yaml").read_text()
    result = export("+recipe=Converted", "output=top_k", "output.k=1")
    reply = served(result.path, x=[[1, 3, 2]])
    assert reply["classes"].tolist() == [[b"Class 2"]]
    assert (result.name, result.source["path"]) == ("Converted", f"{archive}/model.savedmodel")
    assert result.config["labels"]["file"] == f"{archive}/labels.txt"
    assert tempfile.tempdir not in (result.path / "assets.extra/manifest.json").read_text()


def test_each_line_of_the_question_serves_its_model(cli, export):
    save_multiplier("all/twice (new)/data/model", 2)
    save_multiplier("all/thrice/1", 3)
    shutil.make_archive("both", "gztar", ".", "all")
    lines = asked(export, "source=both.tar.gz")["source"].lines()
    answers = [shlex.split(line, comments=True) for line in lines]
    results = [export("source=both.tar.gz", *answer) for answer in answers]
    found = {result.name: served(result.path, x=[[1, 1, 1]])["y"][0, 0] for result in results}
    assert found == {"twice (new)": 2, "thrice": 3}
    assert [cli(command, "both.tar.gz", *answers[0])[0] for command in ("inspect", "init")] == [0, 0]


class Reusable(tf.Module):
    """With the arguments of TensorFlow Hub's image models. Its variables share a name."""

    def __init__(self):
        self.first, self.second = tf.Variable([1.0, 2, 3], name="w"), tf.Variable([4.0, 5, 6], name="w")
        self.offset = tf.constant(np.float32([7, 8, 9]))

    @tf.function
    def __call__(self, inputs, training=False, momentum=0.5):
        scaled = inputs * self.second + self.offset
        return {"z": -scaled if training else scaled * momentum, "a": inputs - self.first}


def save_reusable(*widths):
    module = Reusable()
    for width in widths:
        for training in (True, False):
            module.__call__.get_concrete_function(tf.TensorSpec([None, width]), training, tf.TensorSpec([]))
    tf.saved_model.save(module, "module", signatures={})


def test_a_hub_model_without_a_signature_answers_as_its_call(export):
    save_reusable(3)
    x = np.float32([[1, 10, 100], [2, 3, 4]])
    reply = served(export(f"source={shutil.make_archive('hub', 'gztar', 'module')}").path, inputs=x)
    np.testing.assert_equal(reply, {key: each.numpy() for key, each in tf.saved_model.load("module")(x).items()})


def test_a_call_with_several_forms_is_not_guessed(export):
    save_reusable(3, 1)
    with pytest.raises(InputError, match="__call__ has 2 forms"):
        export("source=module")


@pytest.mark.slow
def test_each_job_of_a_sweep_reads_its_own_copy(cli):
    shutil.make_archive("model", "zip", save_multiplier("theirs", 2))
    code, out, err = cli("-m", "source=model.zip", "optimize.rewrite=true,false")
    assert code == 0, out + err


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"m/MLmodel": b"", "m/data/model/saved_model.pb": b"", "m/data/model/keras_metadata.pb": b""}, "m/data/model"),
        ({"m/MLmodel": b"", "m/data/model.h5": HDF5, "m/data/keras_module.txt": b""}, "m/data/model.h5"),
        ({"m/0/run/artifacts/tf2model/saved_model.pb": b"", "m/7/meta.yaml": b""}, "m/0/run/artifacts/tf2model"),
        ({"m/export/Servo/1/saved_model.pb": b"", "m/export/Servo/2/saved_model.pb": b""}, "m/export/Servo/2"),
        ({"m/b/config.json": b"", "m/b/tf.h5": HDF5, "m/b/saved_model/1/saved_model.pb": b""}, "m/b/saved_model/1"),
        ({"m/a/net.pb": b"", "m/a/label_map.pbtxt": b"item { id: 1 }", "m/a/net.tflite": b"    TFL3"}, "m/a/net.pb"),
        ({"m/a/net.h5": HDF5, "m/a/._net.h5": APPLE_DOUBLE, "m/__MACOSX/a/net.h5": APPLE_DOUBLE}, "m/a/net.h5"),
        ({"m/a/net.h5": HDF5, "m/out/1/saved_model.pb": b"", "m/out/1/assets.extra/manifest.json": b""}, "m/a/net.h5"),
    ],
)
def test_the_one_model_inside(files, expected):
    write(files)
    assert located("m") == (expected, "m")
    shutil.make_archive("m", "tar", "m")
    assert located("m.tar") == (expected.replace("m", "m.tar", 1), "m")


def test_numbered_folders_of_runs_are_no_versions():
    write({"mlruns/0/a/artifacts/model.h5": HDF5, "mlruns/1/b/artifacts/model.h5": HDF5})
    assert [located(each)[0] for each in asked(located, "mlruns")["source"].readings] == [
        "mlruns/0/a/artifacts/model.h5",
        "mlruns/1/b/artifacts/model.h5",
    ]


def test_a_model_beside_versions_is_not_passed_over():
    write({"m/1/saved_model.pb": b"", "m/final.h5": HDF5})
    assert [located(each)[0] for each in asked(located, "m")["source"].readings] == ["m/final.h5", "m/1"]


def test_whole_models_are_offered_beside_a_checkpoint_without_a_graph():
    tf.train.Checkpoint(weight=tf.Variable(1.0)).write("m/ckpt")
    assert located("m")[0] == "m/ckpt"
    write({"m/final.h5": HDF5, "m/saved/saved_model.pb": b""})
    assert [located(each)[0] for each in asked(located, "m")["source"].readings] == ["m/final.h5", "m/saved", "m/ckpt"]


def test_an_archive_in_an_archive_is_opened_only_by_name():
    write({"outer.zip": zipped({"inner.tgz": gzipped_tar({"saved_model.pb": b""})})})
    (answer,) = asked(located, "outer.zip")["source"].readings
    assert located(answer) == ("outer.zip/inner.tgz", "inner")


def test_save_pretrained_in_an_archive_supplies_its_tokeniser_and_labels():
    files = {"tokenizer_config.json": "{}", "config.json": '{"id2label": {}}', "saved_model/1/saved_model.pb": ""}
    write({"bert.zip": zipped({f"bert/{name}": content for name, content in files.items()})})
    config, folder = compose(["source=bert.zip", "input=text", "output=top_k"]), Path("bert.zip/bert").absolute()
    assert (config.input.tokenizer, config.labels.file) == (folder, folder / "config.json")


@pytest.mark.parametrize("pack", [zipped, tarred, gzipped_tar])
def test_what_is_unpacked(pack):
    files = {"./a/é.txt": b"1", "a\\b.txt": b"2", "a/._b.txt": b"3", "__MACOSX/a/c": b"4", "zeros": bytes(2_000_000)}
    assert unpacked(pack(files), "download") == {"a/é.txt": b"1", "a/b.txt": b"2", "zeros": files["zeros"]}


@pytest.mark.parametrize("pack", [zipped, gzipped_tar])
@pytest.mark.parametrize("name", ["../out", "a/../../out", "{here}/out", "..\\out", "C:\\out"])
def test_an_entry_that_climbs_out(pack, name):
    with pytest.raises(InputError, match=r"model\.zip has the entry .* leads out"):
        unpacked(pack({name.format(here=Path.cwd()): b"x"}))
    assert not Path("out").exists()


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE])
def test_no_link_is_followed(kind):
    stand_ins = [("m/2", "run"), ("model.keras", "blobs/3f2a"), ("model.keras", ".store/model.keras")]
    for name, target in [("a/link", "../../out"), ("link", str(Path.cwd())), *stand_ins]:
        with pytest.raises(InputError, match="no link is followed"):
            unpacked(tarred({name: b""}, type=kind, linkname=target))
    write({"m.tar": tarred({"latest": b""}, type=kind, linkname="run")})
    with pytest.raises(InputError, match=r"m\.tar is an empty folder.*links were left out: latest"):
        located("m.tar")


def test_a_link_in_a_zip():
    link = zipfile.ZipInfo("assets")
    link.external_attr = 0o120777 << 16
    with pytest.raises(InputError, match="no link is followed"):
        unpacked(zipped({link: "../out"}))


@pytest.mark.parametrize(
    "pack",
    [
        lambda zeros: zipped({"a": zeros}),
        lambda zeros: gzipped_tar({"._a": zeros}),
        lambda zeros: gzipped_tar({zeros.decode().replace("\0", "a"): b""}),
        lambda zeros: gzip.compress(tarred({"a": b""}) + zeros),
    ],
    ids=["file", "skipped file", "name", "after the end"],
)
def test_an_archive_that_expands_a_thousandfold(pack, monkeypatch):
    monkeypatch.setattr(archives, "FREE_BYTES", 1_000_000)
    with pytest.raises(InputError, match="unpacks to more than the limit"):
        unpacked(pack(bytes(3_000_000)))


def test_a_keras_file_is_held_to_the_same_limit(export, monkeypatch):
    monkeypatch.setattr(archives, "FREE_BYTES", 1_000_000)
    write({"m.keras": zipped({"config.json": "{}", "model.weights.h5": bytes(3_000_000)})})
    with pytest.raises(InputError, match="unpacks to more than the limit"):
        export("source=m.keras")


def test_a_zip_that_understates_its_size():
    content = zipped({"a": bytes(3_000_000)}).replace(struct.pack("<I", 3_000_000), struct.pack("<I", 10))
    with pytest.raises(InputError, match="damaged"):
        unpacked(content)


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_too_many_entries(pack, monkeypatch):
    monkeypatch.setattr(archives, "MAX_ENTRIES", 3)
    with pytest.raises(InputError, match="limit of 3 entries"):
        unpacked(pack(dict.fromkeys("abcd", b"")))


@pytest.mark.parametrize(
    "content",
    [
        zipped({"a": b"1"})[:-30],
        zipped({"a": bytes(99)}, zipfile.ZIP_STORED).replace(bytes(99), bytes(9)),
        tarred({"a": b"1", "b": b"2"})[:1024],
        tarred({"a": b"1", "b": b"2"}).replace(b"b\0\0", b"c\0\0"),
        gzip.compress(tarred({"a": b"weights"}), 0).replace(b"weights", b"Weights"),
    ],
    ids=["zip", "zip with a gap", "tar cut between files", "tar header", "gzip checksum"],
)
def test_a_damaged_archive(content):
    with pytest.raises(InputError, match=r"model\.zip is truncated or damaged"):
        unpacked(content)


def test_an_error_names_the_file_in_the_archive(export):
    write({"m.zip": zipped({"a/saved_model.pb": b"\xff"})})
    with pytest.raises(InputError, match=r"m\.zip/a/saved_model\.pb is not a SavedModel"):
        export("source=m.zip")


TENSORS = b'{"w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}'
FOREIGN = {
    "TensorFlow Lite": b"\x1c\0\0\0TFL3\x14\0",
    "ONNX": b"\x08\x08\x12\x07tf2onnx:\x00",
    "PyTorch": zipped({"archive/data.pkl": b"", "archive/data/0": b"", "archive/version": b"3"}),
    "PyTorch file": pickle.dumps(0x1950A86A20F9469CFC6C, 2) + pickle.dumps(1001, 2),
    "safetensors": struct.pack("<Q", len(TENSORS)) + TENSORS + bytes(4),
    "TensorFlow.js graph": b'{"modelTopology": {"node": []}, "weightsManifest": []}',
}


@pytest.mark.parametrize("name", ["model.pb", "saved_model.pb", "model.h5", "last.ckpt", "model.pth.tar", "model.json"])
@pytest.mark.parametrize("kind", FOREIGN)
def test_another_frameworks_file_is_refused_by_its_true_name(kind, name):
    files = {f"m/a/{name}": FOREIGN[kind], "m/README.md": b"A model, of which much could be said." * 99}
    write({**files, "m.zip": zipped(files)})
    for source in (f"m/a/{name}", "m", "m.zip"):
        with pytest.raises(InputError, match=f"m/a/{name} is an? {kind}"):
            located(source)


def test_tensorflows_own_files_are_never_taken_for_anothers():
    save_frozen(lambda: tf.identity(rows()))
    files = [file for file in (*FIXTURES.rglob("*"), Path("frozen.pb")) if file.is_file() and file.suffix != ".tflite"]
    assert [file for file in files if foreign_format(file)] == []
