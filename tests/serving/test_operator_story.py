"""An operator's day under load, on a folder and on MinIO: a slow upload, a killed one, and a client that is bad.

The preview has the printed flags and the server's own timing. MinIO is served as we tell users to serve S3, from a copy
that the printed commands keep up to date.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import fsspec
import pytest
import requests

from support import save_frozen, v1
from support.buckets import BUCKET, minio_server
from support.preview import preview, wait_until
from tfserve_export.serving.loading import Loading

pytestmark = pytest.mark.slow

GOOD, WRONG_WIDTH, NO_ROWS = {"instances": [[1, 0, 0]]}, {"instances": [[1, 0]]}, {"inputs": []}
DELAY_SECONDS = 3  # longer than the server's poll


def publish(export, export_dir, factor, *arguments):
    """A model that answers GOOD with `factor`, so that a reply tells which one gave it."""
    weights = [[float(factor)], [1.0], [1.0]]
    source = save_frozen(lambda: v1.matmul(v1.placeholder("float32", (None, 3), "x"), weights, name="y"))
    return export("name=m", f"export_dir={export_dir}", *arguments, source=source, model={"outputs": {"y": "y"}})


def answer(url, request=GOOD):
    """The model's factor, or else the HTTP status."""
    reply = requests.post(f"{url}:predict", json=request, timeout=60)
    return reply.json()["predictions"][0][0] if reply.ok and request is GOOD else reply.status_code


@contextmanager
def repeating(*tasks):
    stop = threading.Event()

    def repeat(task):
        while not stop.wait(0.02):
            task()

    with ThreadPoolExecutor() as pool:
        running = [pool.submit(repeat, task) for task in tasks]
        try:
            yield
        finally:
            stop.set()
    for each in running:
        each.result()


class OnFolder:
    """An export appears in a folder in one step, so the uploads here are the harder kind: copies made by hand."""

    def __init__(self, export):
        self.export, self.export_dir = export, Path("exports").absolute()
        self.base = self.served = self.export_dir / "m"

    def upload_slowly(self, factor, number):
        version = self.upload_and_die(factor, number)
        time.sleep(DELAY_SECONDS)
        shutil.copy(version / "saved_model.pb", self.base / str(number))

    def upload_and_die(self, factor, number):
        version = publish(self.export, "elsewhere", factor, f"version={number}").path
        shutil.copytree(version, self.base / str(number), ignore=shutil.ignore_patterns("saved_model.pb"))
        return version

    def deliver(self, printed):
        assert not printed


class OnMinio:
    def __init__(self, export, server):
        self.export, self.server, self.export_dir = export, server, f"s3://{BUCKET}/exports"
        self.base, self.served = f"{self.export_dir}/m", Path("served/m").absolute()

    def upload_slowly(self, factor, number):
        self.server.fault = lambda write: time.sleep(DELAY_SECONDS) if write.endswith("saved_model.pb") else None
        assert publish(self.export, self.export_dir, factor).version == number
        self.server.fault = lambda _: None

    def upload_and_die(self, factor, number):
        """At the worst moment: it holds the lock, and its folder lacks only the graph."""

        def kill(write):
            if write.endswith(f"m/{number}/saved_model.pb"):
                victim.kill()
                victim.wait()
                return 403
            return None

        version = publish(self.export, "elsewhere", factor).path
        self.server.fault = kill
        arguments = [f"source={version}", "name=m", f"export_dir={self.export_dir}"]
        with subprocess.Popen([sys.executable, "-m", "tfserve_export", *arguments]) as victim:
            assert victim.wait() < 0
        self.server.fault = lambda _: None

    def deliver(self, printed):
        settings = self.server.client_settings
        environment = os.environ | {
            "AWS_ENDPOINT_URL": settings["endpoint_url"],
            "AWS_ENDPOINT_URL_S3": settings["endpoint_url"],
            "AWS_ACCESS_KEY_ID": settings["key"],
            "AWS_SECRET_ACCESS_KEY": settings["secret"],
            "AWS_DEFAULT_REGION": settings["client_kwargs"]["region_name"],
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        subprocess.run(["sh", "-ec", "\n".join(printed)], env=environment, check=True, stdout=subprocess.DEVNULL)


@pytest.fixture(params=["folder", "minio"])
def store(request, export, monkeypatch):
    if request.param == "folder":
        yield OnFolder(export)
        return
    if not shutil.which("aws"):
        pytest.skip("the AWS CLI is not on the PATH")
    with minio_server() as server:
        monkeypatch.setitem(fsspec.config.conf, "s3", server.client_settings)
        monkeypatch.setenv("FSSPEC_S3", json.dumps(server.client_settings))
        fsspec.filesystem("s3", **server.client_settings).mkdir(BUCKET)
        yield OnMinio(export, server)


def printed_commands(out):
    """Those that come before the server's, and how the server's loads."""
    lines = [line.strip() for line in out.splitlines()]
    (docker,) = (line for line in lines if line.startswith("docker run"))
    flags = dict(word.partition("=")[::2] for word in shlex.split(docker))
    seconds = int(flags["--load_retry_interval_micros"]) / 1e6
    loading = Loading(int(flags["--max_num_load_retries"]), seconds, int(flags["--num_load_threads"]))
    return [line for line in lines if line.startswith(("aws ", "sleep ", "find "))], loading


def test_no_good_request_fails(store, export, cli):
    def run(command, *arguments):
        code, out, errors = cli(command, store.base, *arguments)
        assert code == 0, errors
        return out

    def ask(client, url, request):
        seen[client][answer(url, request)] += 1

    seen = defaultdict(Counter)
    publish(export, store.export_dir, 10)
    copying, loading = printed_commands(run("promote", 1, "--label", "stable"))
    store.deliver(copying)
    with preview(store.served, loading) as server:
        newest, stable = server.model_url, f"{server.model_url}/labels/stable"
        with repeating(
            partial(ask, "newest", newest, GOOD),
            partial(ask, "stable", stable, GOOD),
            partial(ask, "bad", stable, WRONG_WIDTH),
            partial(ask, "empty", stable, NO_ROWS),
            partial(store.deliver, copying),
        ):
            store.upload_slowly(20, 2)
            wait_until(lambda: answer(newest) == 20)
            run("promote", 2, "--label", "stable")
            wait_until(lambda: answer(stable) == 20)

            store.upload_and_die(30, 3)
            wait_until(lambda: f"{store.served / '3'} has no saved_model.pb" in "".join(server.log))
            run("rollback")
            within_the_retries = 0.75 * loading.retries * loading.retry_seconds
            wait_until(lambda: answer(newest) == answer(stable) == 10, within_the_retries)

            run("prune", "--keep", 1)
            wait_until(lambda: answer(f"{newest}/versions/1") == answer(f"{newest}/versions/2") == 404)
            asked = seen["stable"].total()
            wait_until(lambda: seen["stable"].total() > asked + 20)
    print({client: dict(answers) for client, answers in seen.items()})
    assert set(seen["newest"]) == set(seen["stable"]) == {10, 20}
    assert set(seen["bad"]) == {400}

    assert [child.name for child in store.served.glob("[0-9]*")] == ["4"]
    with preview(store.served, loading) as restarted:
        assert answer(f"{restarted.model_url}/labels/stable") == 10
