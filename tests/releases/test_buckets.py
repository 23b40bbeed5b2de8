"""gs:// and s3://, against servers that speak their protocols."""

import json
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import PIPE
from types import SimpleNamespace

import keras
import numpy as np
import pytest

from support import FIXTURES, random, said, served
from support.prepared import publish_prepared
from tfserve_export import InputError
from tfserve_export.core.paths import SAMPLES, place
from tfserve_export.releases import bucket as bucket_module
from tfserve_export.releases import objects, pruning, store_at
from tfserve_export.releases.history import promote, releases
from tfserve_export.serving.needs import flags_of_store

pytestmark = pytest.mark.slow

ROW = {"key": [1], "x": random(1, 13)}
PUBLISH = """
import sys
from tfserve_export.core.paths import place
from tfserve_export.releases import store_at

store = store_at(place(sys.argv[1]))
with store.staging() as staged:
    for name in ("saved_model.pb", "assets.extra/a", "assets.extra/b"):
        (staged / name).write_text(sys.argv[2])
    print(store.publish(staged, None, lambda number: (staged / "number").write_text(str(number))))
"""


def publisher(bucket, text):
    return subprocess.Popen([sys.executable, "-c", PUBLISH, f"{bucket.url}/m", text], stdout=PIPE, text=True)


def publish(bucket, text="", version=None):
    store = store_at(place(f"{bucket.url}/m"))
    with store.staging() as staged:
        for name in ("saved_model.pb", "assets.extra/a"):
            (staged / name).write_text(text)
        return store.publish(staged, version, lambda _: None)


def upload(bucket, folder, name):
    for file in filter(Path.is_file, folder.rglob("*")):
        bucket.files.put_file(str(file), f"{bucket.url}/{name}/{file.relative_to(folder)}")
    return f"{bucket.url}/{name}"


def test_an_export_to_a_bucket(bucket, cli, export):
    code, out, _ = cli("+recipe=dense_binary", f"export_dir={bucket.url}/", "name=wine [1]")
    assert (code, f"Published {bucket.url}/wine [1]/1" in out) == (0, True)
    assert ("aws s3 sync" in out, "--model_base_path=gs://" in out) == (bucket.url[0] == "s", bucket.url[0] == "g")
    uploads = [write for write in bucket.server.writes if "/1/" in write]
    assert uploads[-1].endswith("/1/saved_model.pb")
    assert all(name.startswith("1/") for name in bucket.names("wine [1]"))
    for name in bucket.names("wine [1]/1"):
        Path("copy", name).parent.mkdir(parents=True, exist_ok=True)
        bucket.files.get_file(f"{bucket.url}/wine [1]/1/{name}", f"copy/{name}")
    assert served("copy", **ROW)["score"] == served(export("+recipe=dense_binary").path, **ROW)["score"]
    with pytest.raises(InputError, match="exists, and nothing is overwritten"):
        export("+recipe=dense_binary", f"export_dir={bucket.url}", "name=wine [1]", "version=1")


def test_a_model_from_jax_for_kserve_in_a_bucket(bucket, cli):
    flag = "--xla_cpu_compilation_enabled=true"
    code, out, _ = cli(f"source={FIXTURES / 'jax/batch_of_1'}", f"export_dir={bucket.url}", "name=net", "target=kserve")
    assert (code, flag in next(line for line in out.splitlines() if "docker run" in line)) == (0, True)
    file = f"{bucket.url}/net/1/assets.extra/inference_service.yaml"
    assert file in next(line for line in out.splitlines() if "kubectl apply" in line)
    assert f"storageUri: {bucket.url}/net/\n" in bucket.files.cat_file(file).decode()
    bucket.files.rm_file(f"{bucket.url}/net/1/assets.extra/manifest.json")
    assert flags_of_store(store_at(place(f"{bucket.url}/net"))) == [flag]


def test_the_live_version_in_a_bucket_is_scored(bucket, base, export):
    Path("rows.csv").write_text("\n".join([",".join([*(f"x{n}" for n in range(13)), "label"]), "1," * 13 + "1"]))
    upload(bucket, base, "wine")
    arguments = f"export_dir={bucket.url}", "name=wine", "verify.samples=rows.csv", "verify.against_live=true"
    result = export("+recipe=dense_binary", *arguments, "output.threshold=0.3")
    assert (result.path, result.version) == (f"{bucket.url}/wine/4", 4)
    assert "compatible" in [each.check for each in result.checks if each.level == "ok"]
    assert "version 3" in said(result.checks, "live")


@pytest.mark.parametrize("part", ["", "/export", "/export.index", "/checkpoint"])
def test_a_checkpoint_in_a_bucket(bucket, export, part):
    url = upload(bucket, SAMPLES / "wine", "run")
    result, local = export("+recipe=dense_binary", f"source={url}{part}"), export("+recipe=dense_binary")
    assert (result.source["path"], result.config["source"]) == (f"{url}/export", f"{url}{part}")
    assert result.source["sha256"] == local.source["sha256"]


def test_other_sources_in_a_bucket(bucket, base, export):
    result = export(f"source={upload(bucket, base, 'wine')}", "restore.step=2")
    assert (result.name, result.source["path"]) == ("wine", f"{bucket.url}/wine/2")

    model = keras.Sequential([keras.Input((3,), name="x"), keras.layers.Dense(2)])
    Path("pair").mkdir()
    Path("pair/net.json").write_text(model.to_json())
    model.save_weights("pair/net.weights.h5")
    (found,) = served(export(f"source={upload(bucket, Path('pair'), 'pair')}/net.json").path, x=random(2, 3)).values()
    np.testing.assert_allclose(found, model(random(2, 3)), atol=1e-6)
    with pytest.raises(InputError, match=r"pair/nett\.json does not exist\. Beside it are: net\.json"):
        export(f"source={bucket.url}/pair/nett.json")


def test_an_archive_and_a_tfjs_model_in_a_bucket(bucket, cli, export):
    shutil.copytree(FIXTURES / "tfjs/masked_mean", "web")
    shutil.make_archive("web/wine", "gztar", SAMPLES, "wine")
    url = upload(bucket, Path("web"), "web")
    for source in (f"{url}/wine.tar.gz", f"{url}/wine.tar.gz/wine/export"):
        assert export("+recipe=dense_binary", f"source={source}").source["path"] == f"{url}/wine.tar.gz/wine/export"
    assert json.loads(cli("inspect", f"{url}/model.json", "--json")[1])["path"] == f"{url}/model.json"
    assert cli("init", f"{url}/wine.tar.gz")[0] == 0
    assert f'source: "{url}/wine.tar.gz"' in Path("recipes/wine.yaml").read_text()


def test_the_operators_commands(bucket, base, cli):
    url = upload(bucket, base, "wine")
    code, out, _ = cli("diff", f"{url}/1", url)
    assert (code, "output.threshold" in out) == (0, True)
    assert cli("promote", url, 1)[0] == cli("rollback", url)[0] == 0
    assert json.loads(cli("prune", url, "--keep", 1, "--settle", 0, "--json")[1])["removed"] == [2, 3]
    deletions = [
        write.rpartition("wine/")[2] for write in bucket.server.writes if "/wine/2/" in write and "DELETE" in write
    ]
    assert deletions[0] == "2/saved_model.pb"
    listed = json.loads(cli("versions", url, "--json")[1])["versions"]
    assert [(each["path"], each["labels"], each["copy_of"]) for each in listed] == [
        (f"{url}/1", ["stable"], None),
        (f"{url}/4", [], 2),
    ]
    assert bucket.files.cat_file(f"{url}/4/saved_model.pb") == (base / "2/saved_model.pb").read_bytes()
    assert {name.partition("/")[0] for name in bucket.names("wine")} == {"1", "4", "models.config"}


def test_three_racers_and_a_kill(bucket):
    def kill_midway(write):
        if write.endswith("m/1/saved_model.pb"):
            victim.kill()
            victim.wait()
            return 403
        return None

    bucket.server.fault = kill_midway
    with publisher(bucket, "victim") as victim:
        assert victim.wait() < 0
    assert bucket.names("m/1") and not store_at(place(f"{bucket.url}/m")).versions()

    racers = {text: publisher(bucket, text) for text in "xyz"}
    numbers = {text: racer.communicate()[0].strip() for text, racer in racers.items()}
    assert sorted(numbers.values()) == ["2", "3", "4"]
    for text, number in numbers.items():
        stored = {
            name: bucket.files.cat_file(f"{bucket.url}/m/{number}/{name}") for name in bucket.names(f"m/{number}")
        }
        assert stored.pop("number").decode() == number
        assert list(stored.values()) == [text.encode()] * 3
    assert [name for name in bucket.names("m") if name[0] in ".1"] == [".claims/1.spent"]
    with pytest.raises(InputError, match="an export of 1 was cut short"):
        publish(bucket, version=1)


def test_no_server_sees_a_killed_upload(bucket):
    def kill_midway(write):
        if write.endswith("assets.extra/b") and victim.poll() is None:
            victim.kill()
            victim.wait()

    bucket.server.fault = kill_midway
    with publisher(bucket, "victim") as victim:
        assert victim.wait() < 0
    assert {name.partition("/")[0] for name in bucket.names("m")} == {".claims", ".uploads"}
    assert publish(bucket, version=1) == 1
    assert bucket.names("m") == ["1/assets.extra/a", "1/saved_model.pb"]


def test_racers_that_pick_one_number_do_not_share_it(bucket, monkeypatch):
    barrier, create = threading.Barrier(3), bucket_module.Objects.create

    def together(self, url, content):
        if url.path.endswith(".claims/1"):
            barrier.wait(30)
        return create(self, url, content)

    monkeypatch.setattr(bucket_module.Objects, "create", together)
    monkeypatch.setattr(bucket_module, "_POLL_SECONDS", 0.02)
    with ThreadPoolExecutor(3) as pool:
        numbers = dict(zip("xyz", pool.map(lambda text: publish(bucket, text), "xyz"), strict=True))
    assert sorted(numbers.values()) == [1, 2, 3]
    assert all(
        bucket.files.cat_file(f"{bucket.url}/m/{n}/assets.extra/a") == text.encode() for text, n in numbers.items()
    )


def test_what_another_machine_holds_is_cleared_only_once_it_is_old(bucket, monkeypatch):
    elsewhere = json.dumps({"host": "elsewhere", "lock": "owner"}).encode()
    for name in (".claims/1", "1/assets.extra/a"):
        bucket.files.pipe_file(f"{bucket.url}/m/{name}", elsewhere)
    assert (publish(bucket), bucket.names("m/1")) == (2, ["assets.extra/a"])
    bucket.files.pipe_file(f"{bucket.url}/m/.lock", elsewhere)
    monkeypatch.setattr(bucket_module, "LOCK_SECONDS", -10)
    monkeypatch.setattr(bucket_module, "CLAIM_SECONDS", -10)
    with store_at(place(f"{bucket.url}/m")).locked():
        assert bucket.names("m/1") == []


def test_an_export_whose_claim_was_cleared_publishes_nothing(bucket, monkeypatch):
    monkeypatch.setattr(bucket_module, "CLAIM_SECONDS", -10)
    with pytest.raises(InputError, match="another run cleared it"):
        publish(bucket)
    assert bucket.names("m") == []


def test_a_file_that_arrives_short_publishes_nothing(bucket, monkeypatch):
    monkeypatch.setattr(bucket_module.Objects, "upload", lambda self, file, url: self.write(url, file.read_bytes()[1:]))
    with pytest.raises(InputError, match=r"assets\.extra/a, saved_model\.pb did not arrive whole"):
        publish(bucket, "text")
    assert bucket.names("m") == []
    assert not [write for write in bucket.server.writes if "/m/1/" in write]


def test_passing_faults_are_retried(bucket):
    faults = {"a": 503, "saved_model.pb": 503, "1": 409 if bucket.server.scheme == "s3" else 429}
    bucket.server.fault = lambda write: faults.pop(write.rpartition("/")[2], None)
    assert (publish(bucket), faults) == (1, {})
    assert bucket.names("m") == ["1/assets.extra/a", "1/saved_model.pb"]


def test_a_conditional_write_is_not_tried_for_ever(bucket, monkeypatch):
    if bucket.server.scheme != "s3":
        pytest.skip("only S3 answers with this conflict")
    monkeypatch.setattr(objects, "_ATTEMPTS", 2)
    bucket.server.fault = lambda _: 409
    with pytest.raises(InputError, match="met another write in each of 2 tries"):
        publish(bucket)


def test_a_held_lock_is_waited_for_and_a_dead_owners_is_broken(bucket):
    program = PUBLISH.partition("with store")[0] + "with store.locked():\n    print(flush=True)\n    input()"
    command = [sys.executable, "-c", program, f"{bucket.url}/m"]
    with ThreadPoolExecutor(1) as pool, subprocess.Popen(command, stdin=PIPE, stdout=PIPE) as owner:
        owner.stdout.readline()
        waiting = pool.submit(publish, bucket)
        with pytest.raises(TimeoutError):
            waiting.result(1)
        owner.kill()
        assert waiting.result(60) == 1


def test_prune_removes_folder_markers(bucket):
    store = store_at(place(f"{bucket.url}/m"))
    for _ in range(2):
        publish_prepared(store)
    for marker in ("0/", "1/", "1/variables/"):
        bucket.files.pipe_file(f"{bucket.url}/m/{marker}", b"")
    assert [each.version for each in releases(store)[1]] == [0]
    assert pruning.prune(store, 1).removed == [0, 1]
    assert {name.partition("/")[0] for name in bucket.names("m")} == {"2"}


def test_prune_outwaits_the_servers_cache_of_googles_store(bucket, monkeypatch):
    store, least = store_at(place(f"{bucket.url}/m")), {"gs": 5 + 2, "s3": 2}[bucket.server.scheme]
    for _ in range(2):
        publish_prepared(store)
    promote(store, 2, "stable")
    waited = []
    monkeypatch.setattr(store, "age", lambda _: sum(waited))
    monkeypatch.setattr(pruning, "time", SimpleNamespace(sleep=waited.append))
    assert (pruning.prune(store, 1).removed, sum(waited) > least) == ([1], True)


def test_the_labelled_versions_are_fetched_with_the_highest(bucket):
    store = store_at(place(f"{bucket.url}/m"))
    for _ in range(3):
        publish_prepared(store)
    promote(store, 1, "stable")
    with store.live(weights=False) as folder:
        assert sorted(graph.parent.name for graph in folder.glob("*/saved_model.pb")) == ["1", "3"]


def test_googles_downloads_are_checked_without_md5(bucket, monkeypatch):
    if bucket.server.scheme != "gs":
        pytest.skip("only Google has composite objects")
    store, client, stated = store_at(place(f"{bucket.url}/m")), type(bucket.files), {}
    publish_prepared(store)
    call = client._call

    async def as_composite(self, *arguments, **options):
        reply = await call(self, *arguments, **options)
        if isinstance(reply, dict):
            for each in reply.get("items", [reply]):
                each.pop("md5Hash", None)
                each.update(stated)
        return reply

    monkeypatch.setattr(client, "_call", as_composite)
    store.copy_out(store.version(1), Path("copy"))
    assert Path("copy/saved_model.pb").read_text() == "weights"
    stated["crc32c"] = "AAAAAA=="
    with pytest.raises(InputError, match="arrived with another checksum"):
        store.copy_out(store.version(1), Path("copy"))


def test_an_upload_that_google_stores_damaged_is_never_published(bucket, monkeypatch):
    if bucket.server.scheme != "gs":
        pytest.skip("S3 checks an upload before it stores it")
    client = type(bucket.files)
    call = client._call

    async def damaging(self, *arguments, **options):
        if options.get("uploadType") == "multipart":
            options["data"] = options["data"].replace(b"the graph", b"the grape")
        return await call(self, *arguments, **options)

    monkeypatch.setattr(client, "_call", damaging)
    with pytest.raises(InputError, match="checksum"):
        publish(bucket, "the graph")
    assert bucket.names("m") == []


def test_a_bucket_that_refuses_is_named(bucket, cli):
    bucket.server.fault = lambda _: 403
    code, _, error = cli("+recipe=dense_binary", f"export_dir={bucket.url}")
    assert (code, f"Cannot use {bucket.url}/dense_binary" in error, "credentials" in error) == (2, True, True)


@pytest.mark.parametrize(("url", "module", "extra"), [("gs://a/b", "gcsfs", "gcs"), ("s3://a/b", "s3fs", "s3")])
def test_a_missing_extra_is_named(cli, monkeypatch, url, module, extra):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    monkeypatch.setitem(sys.modules, module, None)
    code, _, error = cli("versions", url)
    assert (code, f"the extra '{extra}'" in error) == (2, True)
