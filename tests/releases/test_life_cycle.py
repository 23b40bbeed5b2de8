"""A model's life in production, while clients keep asking the preview server."""

import shutil
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import requests

from support import fails, random, save_frozen, v1
from support.preview import preview
from tfserve_export.serving import repository

ROW = random(1, 3)


def publish(export, factor, *arguments):
    """A model that multiplies by `factor`, so that a reply tells which one gave it."""
    source = save_frozen(lambda: v1.identity(v1.placeholder("float32", (None, 3), "x") * factor, "y"))
    return export("name=m", *arguments, source=source, model={"outputs": {"y": "y"}})


def factor_at(url):
    reply = requests.post(f"{url}:predict", json={"instances": [{"x": ROW[0].tolist()}]})
    return round(float(np.mean(reply.json()["predictions"] / ROW))) if reply.ok else reply.json()["error"]


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def clients(*urls):
    stop, seen = threading.Event(), {url: Counter() for url in urls}

    def keep_asking(url):
        while not stop.wait(0.005):
            seen[url][factor_at(url)] += 1

    with ThreadPoolExecutor(len(urls)) as pool:
        running = [pool.submit(keep_asking, url) for url in urls]
        try:
            yield seen
        finally:
            stop.set()
    for each in running:
        each.result()


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(repository, "POLL_SECONDS", 0.05)


@pytest.mark.slow
def test_no_request_fails_from_the_first_version_to_the_last(export, cli):
    base = publish(export, 10.0).path.parent
    assert cli("promote", base, 1, "--label", "stable")[0] == 0
    with preview(base) as server:
        newest = server.model_url
        stable, canary = f"{newest}/labels/stable", f"{newest}/labels/canary"
        with clients(newest, stable) as seen:
            assert publish(export, 20.0, "verify.compatible=true").version == 2
            assert cli("promote", base, 2, "--label", "canary")[0] == 0
            wait_for(lambda: factor_at(canary) == 20 and 20 in seen[newest])
            assert factor_at(stable) == 10

            with fails("compatible.breaks", r"\bx\b"):
                publish(export, 30.0, "verify.compatible=true", "signature.aliases={x:features}")

            assert cli("rollback", base)[0] == 0
            wait_for(lambda: factor_at(newest) == 10)
            assert cli("promote", base, 3, "--label", "stable")[0] == 0
            assert cli("promote", base, "--remove", "--label", "canary")[0] == 0
            assert cli("prune", base, "--keep", 1, "--settle", 1)[0] == 0
            wait_for(lambda: "not found" in str(factor_at(f"{newest}/versions/1")))
            asked = seen[stable].total()
            wait_for(lambda: seen[stable].total() > asked + 5)
        assert factor_at(canary) == "Unrecognized servable version label: canary"
    assert (set(seen[stable]), set(seen[newest])) == ({10}, {10, 20})
    assert [child.name for child in base.iterdir() if child.is_dir()] == ["3"]


def test_the_preview_keeps_its_labels_when_the_file_is_one_that_the_server_refuses(export, cli):
    base = publish(export, 10.0).path.parent
    cli("promote", base, 1)
    good = (base / "models.config").read_text()
    with preview(base) as server:
        for text in (good.replace("value: 1", "value: 7"), "model_config_list {"):
            Path(base, "models.config").write_text(text)
            server.repository.refresh()
            assert factor_at(f"{server.model_url}/labels/stable") == 10


@pytest.mark.slow
def test_with_url_a_command_returns_once_the_server_has_followed(export, cli):
    base = publish(export, 10.0).path.parent
    cli("promote", base, 1)
    with preview(base) as server:
        url, stable = ("--url", server.model_url.partition("/v1/")[0]), f"{server.model_url}/labels/stable"
        publish(export, 20.0)
        assert (cli("promote", base, 2, *url)[0], factor_at(stable)) == (0, 20)
        assert (cli("rollback", base, *url)[0], factor_at(stable)) == (0, 10)
        assert (cli("prune", base, "--keep", 1, "--settle", 0, *url)[0], factor_at(stable)) == (0, 10)
        assert (cli("promote", base, "--remove", *url)[0], "Unrecognized" in factor_at(stable)) == (0, True)


def test_with_url_nothing_is_pruned_or_promoted_ahead_of_the_server(base, cli, tmp_path):
    cli("promote", base, 1)
    stale = shutil.copytree(base, tmp_path / "stale/wine", ignore=shutil.ignore_patterns("2"))
    with preview(stale) as server:
        url = "--url", server.model_url, "--timeout", 0
        assert "The label was not moved" in cli("promote", base, 2, *url)[2]
        assert "still takes stable for version 1" in " ".join(cli("promote", base, 3, *url)[2].split())
        assert "Nothing was removed" in cli("prune", base, "--keep", 1, "--settle", 0, *url)[2]
        assert "Version 4 was published" in cli("rollback", base, *url)[2]
    assert (base / "1").exists()
