"""The preview against trials of a server that was built from TensorFlow Serving's source, with shorter waits."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest
import requests

from support import FIXTURES
from support.preview import preview, wait_until
from tfserve_export.core.errors import InputError
from tfserve_export.serving import repository, rest
from tfserve_export.serving.loading import Loading

DENSE = FIXTURES / "rest/models/dense/1"
BRIEF = Loading(retries=2, retry_seconds=0.05)
PATIENT = Loading(retries=10_000, retry_seconds=0.05)


@pytest.fixture
def base(monkeypatch):
    monkeypatch.setattr(repository, "POLL_SECONDS", 0.02)
    return shutil.copytree(DENSE, Path("m/1").absolute()).parent


def publish(base, number):
    shutil.copytree(DENSE, base / "staged").rename(base / str(number))


def label(base, number, base_path=None):
    model = (
        f'name: "m" base_path: "{base_path or base}" model_platform: "tensorflow" model_version_policy {{ all {{}} }}'
    )
    text = f'model_config_list {{ config {{ {model} version_labels {{ key: "stable" value: {number} }} }} }}'
    (base / "staged.config").write_text(text)
    (base / "staged.config").replace(base / "models.config")


def status(server, number):
    return requests.get(f"{server.model_url}/versions/{number}").json().get("model_version_status", [{}])[0]


def reaches(server, number, state):
    wait_until(lambda: status(server, number).get("state") == state)


def ask(server, which="", row=(1, 2, 3)):
    return requests.post(f"{server.model_url}{which}:predict", json={"instances": [row]})


def test_a_late_graph_loads_at_the_next_retry(base):
    with preview(base, PATIENT) as server:
        shutil.copytree(DENSE, base / "2", ignore=shutil.ignore_patterns("saved_model.pb"))
        wait_until(lambda: f"{base / '2'} has no saved_model.pb" in "".join(server.log))
        assert (status(server, 2)["state"], ask(server).status_code) == ("LOADING", 200)
        shutil.copy(DENSE / "saved_model.pb", base / "2")
        reaches(server, 2, "AVAILABLE")
        reaches(server, 1, "END")


def test_a_graph_that_comes_after_the_last_retry_never_loads(base):
    with preview(base, BRIEF) as server:
        (base / "2").mkdir()
        reaches(server, 2, "END")
        shutil.copytree(DENSE, base / "2", dirs_exist_ok=True)
        server.repository.refresh()
        assert (status(server, 2)["status"]["error_code"], ask(server).status_code) == ("NOT_FOUND", 200)
        publish(base, 3)
        reaches(server, 3, "AVAILABLE")


@pytest.mark.parametrize(("threads", "state"), [(0, "LOADING"), (2, "AVAILABLE")])
def test_an_incomplete_folder_holds_up_the_next_unless_there_are_load_threads(base, threads, state):
    with preview(base, Loading(5, 60, threads)) as server:
        (base / "2").mkdir()
        reaches(server, 2, "LOADING")
        publish(base, 3)
        reaches(server, 3, state)
        time.sleep(0.5)
        assert status(server, 3)["state"] == state


def test_no_start_beside_an_incomplete_highest_folder(base, cli):
    (base / "2").mkdir()
    code, _, errors = cli("serve", base, "--preview", "--port", 0, "--load-retries", 0)
    assert (code, f"{base / '2'} has no saved_model.pb" in errors) == (2, True)


def test_a_start_waits_out_an_empty_older_folder_under_the_policy_all(base):
    (base / "0").mkdir()
    label(base, 1)
    with preview(base, BRIEF) as server:
        assert [status(server, number)["state"] for number in (0, 1)] == ["END", "AVAILABLE"]


def test_a_label_stays_behind_when_its_new_version_does_not_load(base):
    label(base, 1)
    with preview(base, BRIEF) as server:
        (base / "2").mkdir()
        label(base, 2)
        reaches(server, 2, "END")
        shutil.rmtree(base / "1")
        server.repository.refresh()
        assert ask(server, "/labels/stable").status_code == 200
        assert "stable cannot move to version 2" in "".join(server.log)
        publish(base, 3)
        reaches(server, 1, "END")
        assert ask(server, "/labels/stable").status_code == 404


def test_a_config_that_appears_after_the_start_is_not_read(base):
    with preview(base) as server:
        label(base, 1)
        server.repository.refresh()
        assert (ask(server, "/labels/stable").status_code, "Restart" in server.log[-1]) == (400, True)


def test_labels_outlive_their_file_but_not_their_versions(base):
    label(base, 1)
    with preview(base) as server:
        (base / "models.config").unlink()
        server.repository.refresh()
        assert ask(server, "/labels/stable").status_code == 200
        shutil.rmtree(base / "1")
        server.repository.refresh()
        assert ask(server).status_code == 404


def test_a_relative_base_path_is_refused(base):
    label(base, 1, "models/m")
    with pytest.raises(InputError, match="not absolute"), preview(base):
        pass


def test_a_bucket_is_not_served(cli):
    code, _, errors = cli("serve", "s3://models/m", "--preview")
    assert (code, "s3://models/m" in errors) == (2, True)


@pytest.mark.parametrize(
    ("batching", "other_row", "statuses"),
    [(True, (2, 4, 6), [200, 200]), (True, (1, 2), [400, 400]), (False, (1, 2), [200, 400])],
)
def test_joined_requests_fail_together(base, batching, other_row, statuses):
    until_two_rows = {"max_batch_size": 2, "batch_timeout_micros": 60_000_000}
    with preview(base, batching=batching, **until_two_rows) as server, ThreadPoolExecutor() as clients:
        replies = list(clients.map(lambda row: ask(server, row=row), [(1, 2, 3), other_row]))
        assert [reply.status_code for reply in replies] == statuses
    if statuses == [200, 200]:
        with preview(base) as server:
            assert [reply.json() for reply in replies] == [ask(server).json(), ask(server, row=other_row).json()]


@pytest.mark.slow
def test_requests_without_rows_wait_for_another_and_can_stop_rest(base, monkeypatch):
    monkeypatch.setattr(rest, "REST_THREADS", 2)
    with ThreadPoolExecutor() as clients, preview(base, batching=True) as server:

        def send_nothing():
            return clients.submit(requests.post, f"{server.model_url}:predict", json={"inputs": []})

        waiting = [send_nothing()]
        assert not wait(waiting, 0.3).done
        ask(server)
        assert wait(waiting, 30).done
        assert not wait([send_nothing(), send_nothing()], 0.5).done
        with pytest.raises(requests.Timeout):
            requests.get(server.model_url, timeout=0.3)
