"""`deploy`, through Google's own SDK, against a stand-in on loopback."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import google.auth
import pytest
import requests
from google.auth.exceptions import DefaultCredentialsError

from support import FIXTURES
from support.vertex_stand_in import DROPPED, REPLY_LOST, SILENT, Refusal, require, stand_in
from tfserve_export.core import layout
from tfserve_export.core.errors import InputError
from tfserve_export.deploy import vertex_api, vertex_replay
from tfserve_export.deploy.vertex_traffic import scaled

WHERE = ("--project", "p", "--region", "r", "--bucket", "gs://my-bucket/models")
EARLIER = {"1": 67, "2": 33}


@pytest.fixture(autouse=True)
def no_credential_lookup(monkeypatch):
    """Looking for credentials would probe a metadata address."""

    def refuse(*_, **__):
        raise DefaultCredentialsError

    monkeypatch.setattr(google.auth, "default", refuse)


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(vertex_api, "FIRST_PAUSE_SECONDS", 0.001)
    monkeypatch.setattr(vertex_api, "LONGEST_PAUSE_SECONDS", 0.01)
    monkeypatch.setattr(vertex_api, "RETRY_SECONDS", 10)
    monkeypatch.setattr(vertex_replay, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(vertex_replay, "ATTEMPTS", 30)


@pytest.fixture
def vertex(tmp_path):
    with stand_in(tmp_path / "bucket") as google:
        yield google


@pytest.fixture
def deploy(cli, vertex, shipped):
    return lambda *options, model=shipped["dense_binary"].path: cli(
        "deploy", model, *WHERE, "--stand-in", vertex.url, *options
    )


@pytest.fixture
def in_use(deploy, vertex):
    """An endpoint whose models 1 and 2 share the traffic."""
    deploy("--bucket", "my-bucket/earlier")
    endpoint = only(vertex.endpoints)
    endpoint["deployedModels"] = [endpoint["deployedModels"][0] | {"id": each} for each in "12"]
    endpoint["trafficSplit"] = dict(EARLIER)
    vertex.splits.clear()
    return endpoint


def only(things):
    (thing,) = things.values()
    return thing


def commands(text, program="gcloud"):
    return [line.strip() for line in text.splitlines() if line.strip().startswith(f"{program} ")]


def wrong_when_new(deployed_id, rows):
    return rows if deployed_id in EARLIER else [row | {"score": [row["score"][0] + 0.01]} for row in rows]


def assert_one_of_each(vertex):
    assert [vertex.calls.count(call) for call in ("upload", "create", "deploy")] == [1, 1, 1]
    assert len(vertex.uploads) == len(set(vertex.uploads))
    (deployed,) = only(vertex.endpoints)["deployedModels"]
    assert only(vertex.endpoints)["trafficSplit"] == {deployed["id"]: 100}


@pytest.mark.slow_except("dense_binary")
@pytest.mark.parametrize("name", ["dense_binary", "cifar10_jpeg"])
def test_a_deployment_ends_in_a_replayed_request(deploy, vertex, shipped, name):
    code, out, _ = deploy(model=shipped[name].path.parent)
    assert (code, "the one that the export gave" in out) == (0, True)
    assert_one_of_each(vertex)
    assert vertex.uploads[-1].endswith("/1/saved_model.pb")
    assert len(vertex.uploads) == sum(map(Path.is_file, shipped[name].path.rglob("*")))
    container = only(vertex.models)["containerSpec"]
    assert container["imageUri"].endswith("/tensorflow-serving:2.15.1")
    assert "--model_base_path=$(AIP_STORAGE_URI)" in container["args"]


def test_the_new_model_answers_with_a_tenth_of_the_traffic_before_it_gets_all(deploy, vertex, in_use):
    report = json.loads(deploy("--json")[1])
    new = report["deployed_model_id"]
    assert vertex.splits == [{"1": 60, "2": 30, new: 10}, {new: 100}]
    assert (report["earlier_split"], vertex.calls.count("create")) == (EARLIER, 1)
    for each in report["displaced"]:
        vertex.run(each["remove"])
    assert [each["id"] for each in in_use["deployedModels"]] == [new]


def test_removing_a_deployment_gives_the_traffic_back(deploy, vertex, in_use):
    for each in reversed(json.loads(deploy("--json")[1])["created"]):
        vertex.run(each["remove"])
    assert (in_use["trafficSplit"], len(in_use["deployedModels"]), len(vertex.models)) == (EARLIER, 2, 1)


def test_a_deployment_can_be_removed_when_the_other_models_had_no_traffic(deploy, vertex, in_use):
    deploy()
    with pytest.raises(Refusal, match="has traffic"):
        vertex.undeploy(in_use, in_use["deployedModels"][-1]["id"], {})
    for each in reversed(json.loads(deploy("--json")[1])["created"]):
        vertex.run(each["remove"])
    assert [each["id"] for each in in_use["deployedModels"]] == ["1", "2"]


@pytest.mark.parametrize("distort", [lambda _, rows: rows, wrong_when_new])
def test_the_printed_commands_remove_everything(deploy, vertex, distort):
    vertex.distort = distort
    _, out, err = deploy()
    printed = commands(out + err)
    assert len(printed) == 4
    for command in printed:
        vertex.run(command)
    assert (vertex.endpoints, vertex.models, vertex.objects) == ({}, {}, {})


def test_a_model_that_another_endpoint_uses_is_not_offered_for_removal(deploy, vertex):
    deploy()
    for command in commands(deploy("--endpoint", "second")[1]):
        vertex.run(command)
    assert (len(vertex.endpoints), len(vertex.models), len(vertex.objects)) == (1, 1, len(vertex.uploads))


def refused_when_new(deployed_id, rows):
    require(deployed_id in EARLIER, "No such input.")
    return rows


@pytest.mark.parametrize(("distort", "said"), [(wrong_when_new, "score differs"), (refused_when_new, "No such input")])
def test_a_failed_replay_restores_the_split(deploy, vertex, in_use, distort, said):
    vertex.distort = distort
    code, _, err = deploy()
    assert (code, said in err, "67% to deployed model 1" in err) == (1, True, True)
    assert vertex.splits[1:] == [EARLIER]
    for command in commands(err):
        vertex.run(command)
    assert (in_use["trafficSplit"], len(in_use["deployedModels"])) == (EARLIER, 2)


def test_earlier_models_that_refuse_the_sample_do_not_fail_the_new_one(deploy, vertex, in_use):
    vertex.distort = lambda deployed_id, rows: require(deployed_id not in EARLIER, "No such input.") or rows
    assert deploy()[0] == 0


def test_an_interrupt_during_the_replay_restores_the_split(deploy, vertex, in_use, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(vertex_replay, "judge_reply", interrupt)
    assert (deploy()[0], vertex.splits[1:]) == (2, [EARLIER])


def test_a_split_that_cannot_be_restored_comes_with_its_command(deploy, vertex, in_use):
    vertex.distort, vertex.faults["update"] = wrong_when_new, [None, 403]
    code, _, err = deploy()
    assert (code, "MAY STILL HAVE TRAFFIC" in err) == (1, True)
    vertex.run(commands(err)[0])
    assert in_use["trafficSplit"] == EARLIER


def test_a_version_without_a_sample_is_deployed_with_a_warning(deploy, vertex, shipped):
    folder = Path(shutil.copytree(shipped["dense_binary"].path, "bare/1"))
    shutil.rmtree((folder / layout.SAMPLE_REQUEST).parent)
    code, out, _ = deploy(model=folder)
    assert (code, "without being asked" in out) == (0, True)
    assert_one_of_each(vertex)


@pytest.mark.parametrize(
    ("split", "expected"), [({"a": 34, "b": 33, "c": 33}, [30, 30, 30]), ({"a": 99, "b": 1}, [89, 1]), ({}, [])]
)
def test_shares_are_rounded_to_their_total(split, expected):
    assert list(scaled(split, 90).values()) == expected


CALLS = ["list", "stat", "store", "operations", "model", "upload", "poll", "create", "endpoint", "deploy", "update"]


@pytest.mark.parametrize("fault", [DROPPED, REPLY_LOST, 429, 500, 503])
def test_every_call_outlasts_a_fault_and_nothing_is_made_twice(deploy, vertex, fault):
    vertex.polls_needed = 2
    vertex.faults.update({call: [fault] for call in [*CALLS, "predict"]})
    code, _, err = deploy()
    assert (code, any(vertex.faults.values())) == (0, False), err
    assert_one_of_each(vertex)


@pytest.mark.slow
def test_every_call_has_a_timeout(deploy, vertex, monkeypatch):
    monkeypatch.setattr(vertex_api, "CALL_SECONDS", 0.3)
    vertex.faults.update({call: [SILENT] for call in [*CALLS, "predict"]})
    assert (deploy()[0], any(vertex.faults.values())) == (0, False)


def test_a_large_file_is_sent_in_chunks_that_are_retried(deploy, vertex, shipped):
    folder = Path(shutil.copytree(shipped["dense_binary"].path, "large/1"))
    (folder / "assets.extra/large").write_bytes(content := os.urandom(9 * 2**20))
    vertex.faults["chunk"] = [REPLY_LOST, None, 503, DROPPED]
    assert (deploy(model=folder)[0], vertex.faults["chunk"]) == (0, [])
    assert next(vertex.storage.rglob("large/v1-*/1/assets.extra/large")).read_bytes() == content


def test_retries_come_to_an_end(deploy, vertex, monkeypatch):
    monkeypatch.setattr(vertex_api, "RETRY_SECONDS", 0.05)
    vertex.faults["list"] = [503] * 1000
    code, _, err = deploy()
    assert (code, "503" in err, "Nothing was created" in err) == (2, True, True)


@pytest.mark.slow_except("poll-1")
@pytest.mark.parametrize(("call", "passes"), [("store", 2), ("poll", 0), ("poll", 1), ("poll", 2), ("predict", 0)])
def test_a_second_run_resumes(deploy, vertex, call, passes):
    vertex.faults[call] = [None] * passes + [403]
    assert (deploy()[0], deploy()[0]) == (2, 0)
    assert_one_of_each(vertex)


def test_a_second_run_after_a_success_changes_nothing(deploy, vertex):
    assert deploy()[:2] == deploy()[:2]
    assert_one_of_each(vertex)


def test_a_stored_file_that_differs_is_replaced(deploy, vertex):
    deploy()
    vertex.objects[name := vertex.uploads[0]]["md5Hash"] = "other"
    assert (deploy()[0], vertex.uploads.count(name)) == (0, 2)


def test_an_endpoint_that_was_renamed_is_left_alone(deploy, vertex, in_use):
    in_use["displayName"] = "production"
    assert (deploy()[0], len(vertex.endpoints), in_use["trafficSplit"]) == (0, 2, EARLIER)


def test_a_failed_operation_lists_what_was_created(deploy, vertex):
    vertex.failing = "deploy"
    code, _, err = deploy()
    assert (code, vertex.calls.count("deploy")) == (2, 1)
    for text in ("Quota exceeded", "gcloud storage rm", "gcloud ai models delete", "gcloud ai endpoints delete"):
        assert text in err
    assert "COSTS MONEY" not in err


def test_an_operation_that_outlasts_the_timeout_is_shown_and_resumed(deploy, vertex, in_use):
    vertex.polls_needed = 10**6
    code, _, err = deploy("--timeout", "0.05")
    assert (code, "COSTS MONEY" in err) == (2, True)
    name, operation = list(vertex.operations.items())[-1]
    assert name.startswith(f"{in_use['name']}/operations/")
    assert requests.get(commands(err, "curl")[0].split()[-1], timeout=10).json() == {"name": name}
    operation["polls"] = 3
    assert in_use["trafficSplit"] == EARLIER
    assert (deploy()[0], len(in_use["deployedModels"])) == (0, 3)


def test_a_deployment_that_could_not_be_read_back_is_still_said_to_cost_money(deploy, vertex):
    vertex.faults["endpoint"] = [None, None, None, 403]
    code, _, err = deploy()
    assert (code, vertex.calls.count("deploy"), "COSTS MONEY" in err) == (2, 1, True)
    for command in commands(err):
        vertex.run(command)
    assert vertex.endpoints == {}


@pytest.mark.parametrize("scheme", ["", "https://"])
def test_a_dedicated_endpoint_is_asked_on_its_own_host(deploy, vertex, in_use, scheme):
    in_use |= {"dedicatedEndpointEnabled": True, "dedicatedEndpointDns": scheme + vertex.dedicated_host}
    assert deploy()[0] == 0


def test_the_url_of_a_dedicated_endpoint():
    """Only text: no client is made."""
    assert vertex_api.dedicated_url("1.r-2.invalid", stand_in=False) == "https://1.r-2.invalid"
    with pytest.raises(InputError, match="on this machine"):
        vertex_api.dedicated_url("1.r-2.invalid", stand_in=True)


@pytest.mark.parametrize("kind", [{"network": "projects/123/global/networks/n"}, {"dedicatedEndpointEnabled": True}])
def test_an_endpoint_that_cannot_be_asked_is_refused_at_once(deploy, in_use, kind):
    in_use |= kind
    code, _, err = deploy()
    assert (code, "Nothing was created" in err) == (2, True)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("--endpoint", "é" * 129),
        ("--bucket", "ab"),
        ("--bucket", "b" * 64),
        ("--bucket", "my-bucket/" + "é" * 512),
        ("--bucket", "my-bucket/a\nb"),
        ("--project", "a:b:c"),
        ("--region", "us-central1-a"),
        ("--machine-type", "n1 standard"),
    ],
    ids=lambda text: text[:14],
)
def test_names_are_checked_before_any_call(deploy, vertex, option, value):
    code, _, err = deploy(option, value)
    assert (code, option in err, vertex.calls) == (2, True, [])


def test_the_longest_names_and_a_project_in_a_domain(deploy, vertex, shipped):
    folder = shutil.copytree(shipped["dense_binary"].path, f"{'m' * 128}/1")
    assert deploy("--project", "example.com:p", "--endpoint", "é" * 128, model=folder)[0] == 0
    assert only(vertex.models)["containerSpec"]["imageUri"].startswith("r-docker.pkg.dev/example.com/p/serving/")


def test_a_model_that_fails_its_check_is_not_uploaded(deploy, vertex):
    assert deploy(model=FIXTURES / "inception/rejected_saved_model")[0] == 1
    assert not vertex.uploads


def test_missing_credentials_are_explained(cli, shipped):
    code, _, err = cli("deploy", shipped["dense_binary"].path, *WHERE)
    assert (code, "gcloud auth application-default login" in err) == (2, True)


def test_the_dry_run_is_a_script_in_which_names_stay_text(cli, export):
    name = "a $(touch ran) 'b' `touch ran`"
    code, script, _ = cli("deploy", export("+recipe=dense_binary", f"name={name}").path, *WHERE, "--dry-run")
    Path("bin").mkdir()
    for program in ("gcloud", "docker"):
        Path("bin", program).write_text('#!/bin/sh\nprintf "%s\\n" "$@" >> calls\n')
        Path("bin", program).chmod(0o755)
    subprocess.run(["sh", "-e", "-c", script], check=True, env={"PATH": f"{Path('bin').absolute()}:{os.defpath}"})
    arguments = Path("calls").read_text().splitlines()
    assert (code, Path("ran").exists()) == (0, False)
    assert {f"--display-name={name}", "deploy-model", "--traffic-split=0=100"} <= set(arguments)
    assert [each for each in arguments if each.startswith("gs://")][-1].endswith("/1/saved_model.pb")
