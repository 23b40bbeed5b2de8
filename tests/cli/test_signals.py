import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support import labelled_wine
from support.launchers import LAUNCHERS, offline_environment

SIGNALS = [(signal.SIGINT, 130), (signal.SIGTERM, 143)]


def stopped(number, is_ready, *arguments):
    """Signal the command once it is ready: its exit code and standard output."""
    with (
        Path("stderr").open("w") as errors,
        subprocess.Popen(
            [sys.executable, "-m", "tfserve_export", *arguments],
            env=offline_environment(),
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
        ) as process,
    ):
        while not is_ready():
            assert process.poll() is None, Path("stderr").read_text()
            time.sleep(0.01)
        process.send_signal(number)
        out, _ = process.communicate(timeout=120)
    return process.returncode, out


def found(pattern):
    return [name for folder, _, files in os.walk("exports") for name in files if Path(folder, name).match(pattern)]


@pytest.mark.slow
@pytest.mark.parametrize(("number", "code"), SIGNALS)
def test_an_export_removes_its_staging_folder(number, code):
    exit_code, out = stopped(number, lambda: found("saved_model.pb"), "+recipe=cifar10_jpeg", "--json")
    assert (exit_code, json.loads(out)["exit_code"], json.loads(out)["error"]) == (
        code,
        code,
        f"Stopped by {number.name}.",
    )
    assert found("saved_model.pb") + found("variables.*") == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "code", "launcher"),
    [*((*each, "basic") for each in SIGNALS), *((signal.SIGTERM, 143, name) for name in LAUNCHERS)],
)
def test_a_sweep_ranks_the_jobs_that_finished(number, code, launcher):
    arguments = ["-m", "+recipe=dense_binary", "output.threshold=range(0.1,0.9,0.05)", f"hydra/launcher={launcher}"]
    arguments += [f"verify.samples={labelled_wine()}", *LAUNCHERS.get(launcher, []), "--json"]
    exit_code, out = stopped(number, lambda: found("job.json"), *arguments)
    result = json.loads(out)
    assert (result["exit_code"], result["error"]) == (code, f"Stopped by {number.name}.")
    assert 1 <= len(result["jobs"]) < 16
    assert all(job["rank"] for job in result["jobs"])
    assert found("results.csv")
    if (launcher, exit_code) == ("ray", -signal.SIGABRT):
        pytest.xfail("After SIGTERM, a process that started Ray aborts as it ends. The manual says so.")
    assert exit_code == code


def test_no_handler_outlives_the_command_and_the_function_sets_none(cli, export, monkeypatch):
    before = signal.getsignal(signal.SIGTERM)
    cli("source=absent")
    assert signal.getsignal(signal.SIGTERM) is before
    monkeypatch.setattr(signal, "signal", lambda *_: pytest.fail("a handler was set"))
    assert export("+recipe=dense_binary").version == 1


def test_a_second_sigterm_does_not_cut_the_cleaning_up_short(cli, monkeypatch):
    def command(_):
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            signal.raise_signal(signal.SIGTERM)
            Path("cleaned").touch()

    monkeypatch.setattr("tfserve_export.cli.versions.main", command)
    assert (cli("versions")[0], Path("cleaned").exists()) == (143, True)
