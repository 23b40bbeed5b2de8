"""When things go wrong, nothing is lost, no half-written version shows, and the message names the cause."""

import errno
import os
import resource
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PureWindowsPath

import pytest

from support import FIXTURES, encoded, picture, served
from tfserve_export import InputError
from tfserve_export.core import layout
from tfserve_export.core.paths import SAMPLES, literal_prefix
from tfserve_export.releases import store_at
from tfserve_export.sources import load

DATA = "model.ckpt-1700.data-00000-of-00001"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


def test_versions_count_up_and_nothing_is_overwritten(export):
    Path("exports/dense_binary/007").mkdir(parents=True)
    Path("exports/dense_binary/1_000").mkdir()
    assert export("+recipe=dense_binary").version == 8
    with pytest.raises(InputError, match="007 exists, and nothing is overwritten"):
        export("+recipe=dense_binary", "version=7")


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["my run [lr=0.1] é", "back\\slash"])
def test_odd_paths_work_from_source_to_export(export, folder):
    shutil.copytree(SAMPLES / "cifar10", folder)
    result = export("+recipe=cifar10_jpeg", f"source={folder}", "export_dir=out [a,b]*")
    assert served(shutil.copytree(result.path, "plain"), image_bytes=[encoded(picture())])["scores"].shape == (1, 2)


def publish_one(base, text):
    store = store_at(base)
    with store.staging() as staged:
        (staged / "file").write_text(text)
        return base / str(store.publish(staged, None, lambda number: (staged / "number").write_text(str(number))))


def test_exports_at_once_each_get_their_own_version(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        paths = list(pool.map(lambda index: publish_one(tmp_path / "m", str(index)), range(40)))
    assert sorted(int(child.name) for child in (tmp_path / "m").iterdir()) == list(range(1, 41))
    assert [(path / "file").read_text() for path in paths] == [str(index) for index in range(40)]
    assert all((path / "number").read_text() == path.name for path in paths)


@pytest.mark.slow
def test_a_killed_exports_staging_is_cleared_but_not_a_running_ones(tmp_path):
    base = tmp_path / "m"
    program = (
        "import sys, pathlib; from tfserve_export.releases import store_at\n"
        "with store_at(pathlib.Path(sys.argv[1])).staging() as staged: print(staged, flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", program, base], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as other:
        theirs = Path(other.stdout.readline().strip())
        publish_one(base, "")
        assert theirs.is_dir()
        other.kill()
    assert list(layout.versions(base)) == [1]
    publish_one(base, "")
    assert sorted(child.name for child in base.iterdir()) == ["1", "2"]


@pytest.mark.slow_except("1000")
@pytest.mark.parametrize("room", [1_000, 1_000_000])
def test_a_full_disk(export, room):
    """A limit on file size stands in for it: writes fail midway in the same way."""
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(InputError, match=r"Cannot write to .*File too large.*Nothing was published"):
            export("+recipe=cifar10_jpeg")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert not list(Path("exports/cifar10_jpeg").iterdir())


def test_a_read_only_folder(export, monkeypatch):
    def refuse(path, *_):  # permissions alone would not stop root
        raise OSError(errno.EROFS, os.strerror(errno.EROFS), path)

    monkeypatch.setattr(os, "mkdir", refuse)
    with pytest.raises(InputError, match=r"Cannot write to .*Read-only file system"):
        export("+recipe=dense_binary")


def truncate(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


@pytest.mark.parametrize(
    ("file", "damage", "expected"),
    [
        (DATA, truncate, "truncated or damaged"),
        ("model.ckpt-1700.index", truncate, "truncated or damaged"),
        (DATA, lambda file: file.write_bytes(file.read_bytes()[::-1]), "truncated or damaged"),
        (DATA, Path.unlink, f"lacks {DATA}"),
        ("model.ckpt-1700.index", Path.unlink, "lacks model.ckpt-1700.index"),
        (DATA, lambda file: file.write_bytes(LFS_POINTER), "Git LFS pointer"),
    ],
)
def test_a_damaged_checkpoint(cli, file, damage, expected):
    shutil.copytree(SAMPLES / "cifar10", "run")
    damage(Path("run", file))
    code, _, err = cli("+recipe=cifar10_jpeg", "source=run")
    assert (code, expected in err, Path("exports").exists()) == (2, True, False), err
    assert expected in cli("inspect", "run")[2]


@pytest.mark.parametrize(
    ("damage", "expected"),
    [(truncate, "truncated or damaged"), (lambda file: file.write_bytes(LFS_POINTER), "Git LFS pointer")],
)
def test_a_damaged_v1_checkpoint(cli, damage, expected):
    shutil.copytree(FIXTURES / "dense/v1_checkpoint", "run")
    damage(Path("run/model.ckpt-1400"))
    code, _, err = cli("+recipe=dense_binary", "source=run")
    assert (code, expected in err) == (2, True), err


def test_a_trainer_deletes_the_checkpoint_meanwhile(export, monkeypatch):
    shutil.copytree(SAMPLES / "cifar10", "run")
    extract = load.extract
    monkeypatch.setattr(load, "extract", lambda *arguments: (Path("run", DATA).unlink(), extract(*arguments))[1])
    with pytest.raises(InputError, match="Is a trainer deleting old checkpoints"):
        export("+recipe=cifar10_jpeg", "source=run")


@pytest.mark.parametrize("command", [["source={}"], ["inspect", "{}"], ["init", "{}"]])
@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("missing", None, "does not exist"),
        ("empty", "folder", "is an empty folder"),
        ("empty.pb", b"", "holds no graph"),
        ("notes.txt", b"buy milk", "is not a GraphDef"),
        ("photo.jpg", encoded(picture()), "is not a GraphDef"),
        ("half.pb", (FIXTURES / "inception/retrained_graph.pb").read_bytes()[:9999], "truncated"),
        ("pointer.h5", LFS_POINTER, "Git LFS pointer"),
        ("half.h5", b"\x89HDF\r\n\x1a\n", "truncated"),
        ("other.keras", b"PK\x03\x04", "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_model(cli, command, name, content, expected):
    if content is not None:
        Path(name).mkdir() if content == "folder" else Path(name).write_bytes(content)
    code, _, err = cli(*(each.format(name) for each in command))
    assert (code, name in err, expected in err) == (2, True, True), err


def test_a_windows_path_is_no_glob():
    with literal_prefix(PureWindowsPath(r"C:\runs\model.ckpt-7")) as prefix:
        assert prefix == r"C:\runs\model.ckpt-7"
