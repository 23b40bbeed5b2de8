"""Export, promote, rollback and prune at once. These tests need no TensorFlow."""

import random
import re
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest

from support.buckets import BUCKET, minio_port, s3_settings
from support.prepared import FILES, publish_prepared
from tfserve_export import InputError
from tfserve_export.core.paths import place
from tfserve_export.releases import bucket, store_at
from tfserve_export.releases.history import promote, rollback
from tfserve_export.releases.pruning import prune

# What the loser of a race is told, when the version that it wanted has been pruned.
TOO_LATE = re.compile(r"has no version|has just been removed|cannot load: it has no|is the newest already")


@pytest.fixture(scope="module")
def minio():
    with minio_port() as port:
        settings = s3_settings(f"http://127.0.0.1:{port}")
        fsspec.filesystem("s3", **settings).mkdir(BUCKET)
        yield settings


@pytest.fixture(params=["folder", pytest.param("minio", marks=pytest.mark.slow)])
def site(request, tmp_path, monkeypatch):
    """The address of a model, and a client of the test's own for it."""
    if request.param == "folder":
        return str(tmp_path / "m"), fsspec.filesystem("file", auto_mkdir=True)
    settings = request.getfixturevalue("minio")
    monkeypatch.setitem(fsspec.config.conf, "s3", settings)
    monkeypatch.setattr(bucket, "_POLL_SECONDS", 0.2)
    return f"s3://{BUCKET}/{uuid.uuid4().hex}/m", fsspec.filesystem("s3", use_listings_cache=False, **settings)


@pytest.fixture(scope="module")
def first_three(tmp_path_factory):
    """The content of each file of three versions, by its path."""
    base = tmp_path_factory.mktemp("first") / "m"
    for text in "abc":
        publish_prepared(store_at(base), text)
    return {file.relative_to(base).as_posix(): file.read_bytes() for file in base.rglob("*") if file.is_file()}


@pytest.mark.parametrize("seed", range(50))
def test_after_a_race_every_version_is_whole_and_every_label_has_one(site, first_three, seed):
    (address, files), draw = site, random.Random(seed)
    store = store_at(place(address))
    files.pipe({f"{address}/{name}": content for name, content in first_three.items()})
    promote(store, draw.choice([1, 3]), "stable")
    labelled, keep = draw.randint(1, 3), draw.randint(1, 2)
    commands = {
        "export": lambda: publish_prepared(store, "d"),
        "promote": lambda: promote(store, labelled, "canary"),
        "rollback": lambda: rollback(store, None).version,
        "prune": lambda: prune(store, keep, settle_seconds=0),
    }
    names = [*commands, draw.choice(list(commands))]
    spread = 0.6 if address.startswith("s3://") else 0.02  # about as long as a command takes

    def run(name, delay):
        time.sleep(delay)
        try:
            return commands[name]()
        except InputError as refusal:
            assert name in ("promote", "rollback") and TOO_LATE.search(str(refusal)), refusal
            return None

    with ThreadPoolExecutor(len(names)) as pool:
        results = list(pool.map(run, names, [draw.uniform(0, spread) for _ in names]))

    published = [result for result in results if isinstance(result, int)]
    root = files._strip_protocol(address)
    stored = {path.removeprefix(f"{root}/") for path in files.find(root)} - {".lock", "models.config"}
    folders = {name.partition("/")[0] for name in stored}
    assert len(set(published)) == len(published) and str(max(published)) in folders
    names_in_each = *FILES, "assets.extra/manifest.json", "assets.extra/model_card.md"
    assert stored == {f"{folder}/{name}" for folder in folders for name in names_in_each}
    for folder in folders:
        assert {files.cat_file(f"{root}/{folder}/{name}") for name in FILES} in ({b"a"}, {b"b"}, {b"c"}, {b"d"})
    labels = dict(re.findall(r'key: "(\w+)"\s+value: (\d+)', files.cat_file(f"{root}/models.config").decode()))
    assert "stable" in labels and set(labels.values()) <= folders
    assert ("canary" in labels) == any(result for name, result in zip(names, results, strict=True) if name == "promote")
