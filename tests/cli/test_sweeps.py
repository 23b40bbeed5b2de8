import csv
import json
import math
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

from support import FIXTURES, TEST_IMAGES, golden, labelled_wine, needs_public
from support.launchers import LAUNCHERS, offline_environment
from tfserve_export.core import layout
from tfserve_export.sweep.objective import objective
from tfserve_export.sweep.outcome import Outcome
from tfserve_export.sweep.ranking import rank


def results():
    (file,) = Path().glob("**/_sweeps/*/results.csv")
    with file.open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream)), file.with_name("report.html").read_text(encoding="utf-8")


@pytest.mark.slow
@needs_public
def test_the_founding_sweep_is_ranked(cli):
    assert (
        cli(
            "-m",
            "+recipe=cifar10_jpeg",
            "restore.ema=require,never",
            "preprocess=cifar10,inception_eval",
            f"verify.samples={TEST_IMAGES}",
        )[0]
        == 0
    )
    assert [(row["restore.ema"], row["preprocess"], row["accuracy"]) for row in results()[0]] == [
        ("require", "cifar10", "0.685"),
        ("never", "cifar10", "0.675"),
        ("never", "inception_eval", "0.635"),
        ("require", "inception_eval", "0.615"),
    ]


def test_a_failed_job_stops_no_other_and_the_winner_can_be_published(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    labelled_wine("my wine.csv")
    code, out, _ = cli(
        "-m", "+recipe=dense_binary", "output.threshold=7,1,0.5", "verify.samples=my wine.csv", "export_dir=~/out [é]"
    )
    rows, page = results()
    assert [(row["rank"], row["output.threshold"], row["checks"][:6]) for row in rows] == [
        ("1", "0.5", "passed"),
        ("2", "1", "passed"),
        ("", "7", "failed"),
    ]
    assert (code, "<svg" in page, "http" in page) == (2, True, False)
    assert not layout.versions(Path("out [é]/dense_binary"))
    publish = shlex.split(out.splitlines()[-1])
    assert cli(*publish[publish.index("+recipe=dense_binary") :])[0] == 0
    assert list(layout.versions(Path("out [é]/dense_binary"))) == [1]


@pytest.mark.slow
def test_checkpoint_steps_and_paths_can_be_swept(cli):
    cli("init", FIXTURES / "batch_norm/train", "--name", "mine")
    assert cli("-m", "+recipe=mine", "restore.step=range(90,101,10)", "version=step")[0] == 0
    assert {Path(row["path"]).name for row in results()[0]} == {"90", "100"}


def test_settings_stay_text_in_the_reports(cli):
    cli("-m", "+recipe=dense_binary", "name==1+1,<img src=x onerror=a>")
    rows, page = results()
    assert {row["name"] for row in rows} == {"'=1+1", "<img src=x onerror=a>"}
    assert "<img" not in page


def test_latencies_measured_beside_other_jobs_are_flagged_and_do_not_decide():
    def job(number, started, latency):
        return Outcome(number, [f"++a={number}"], started, started + 2, metrics={"latency_ms": latency, "bytes": 5})

    alone, together = rank([job(0, 0, 9), job(1, 2, 1)]), rank([job(0, 0, 9), job(1, 1, 1)])
    assert (alone.winner.outcome.job, alone.winner.shared_machine) == (1, False)
    assert (together.winner.outcome.job, together.table()[1][3]) == (0, "9.00 ms*")


@pytest.mark.parametrize("launcher", LAUNCHERS)
@pytest.mark.slow
def test_launchers(launcher):
    Path("recipes").mkdir()
    Path("recipes/mine.yaml").write_text("defaults: [dense_binary]")
    arguments = [
        "-m",
        "+recipe=mine",
        "input.features=13,12",
        "optimize=exact,none",
        f"hydra/launcher={launcher}",
        *LAUNCHERS[launcher],
    ]
    run = subprocess.run(
        [sys.executable, "-m", "tfserve_export", *arguments],
        env=offline_environment(),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert "Publish the winner" in run.stdout, run.stderr
    assert [(row["input.features"], row["checks"][:6]) for row in results()[0]] == [("13", "passed")] * 2 + [
        ("12", "failed")
    ] * 2


@pytest.mark.parametrize("measure", [{"accuracy": (0.9, 0.0)}, {"mae": (0.5, 4e6)}])
def test_the_better_job_wins_in_either_direction(measure):
    ((name, values),) = measure.items()
    metrics = [*({name: value, "latency_ms": 9} for value in values), {"latency_ms": 0.01}, {"latency_ms": 0.02}]
    best_first = [*(Outcome(0, [], 0, 1, metrics=each) for each in metrics), Outcome(0, [], 0, 1, exit_code=1)]
    errors, merits = ([objective(each, maximize=way) for each in best_first] for way in (False, True))
    assert (errors, errors[-1]) == (sorted(set(errors)), math.inf)
    assert merits == sorted(set(merits), reverse=True)


@pytest.mark.slow
@pytest.mark.parametrize("direction", ["minimize", "maximize"])
def test_optuna_finds_what_the_ranking_puts_first(cli, direction):
    settings = [f"direction={direction}", "n_trials=12", "sampler.seed=1", "storage=sqlite:///study.db"]
    code, out, _ = cli(
        *("-m", "+recipe=dense_binary", f"verify.samples={labelled_wine()}", "hydra/sweeper=optuna", "--json"),
        *(f"hydra.sweeper.{each}" for each in settings),
        *("output.threshold=tag(log, interval(0.01, 3))", "optimize=choice(exact,none)", "name=shuffle(a,b)"),
    )
    result, dense = json.loads(out), golden("dense")
    thresholds = [float(job["settings"]["output.threshold"]) for job in result["jobs"]]
    assert (len(thresholds), code, max(thresholds) > 1) == (12, 2, True)  # one above 1 fails, and stops no other
    best = max(np.mean((dense["probability"] > each) == dense["label"]) for each in thresholds if each <= 1)
    found = yaml.safe_load(Path(result["folder"], "optimization_results.yaml").read_text())
    assert found["best_value"] == pytest.approx(best if direction == "maximize" else 1 - best)
    assert json.loads(cli(*result["publish"], "--json")[1])["metrics"]["accuracy"] == pytest.approx(best)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["hydra/launcher=slurm"], "run: pip install '.[joblib]' or pip install '.[ray]'\n"),
        (["hydra/sweeper=ax"], "run: pip install '.[optuna]'\n"),
        (["output.threshold=interval(0,1)"], "Add hydra/sweeper=optuna"),
        (["hydra/sweeper=optuna", "output.threshold=tag(log,interval(0,1))"], "The sweep stopped: The `low` value"),
        (
            ["hydra/sweeper=optuna", "hydra.sweeper.n_trials=1", "hydra.sweeper.direction=[minimize,maximize]"],
            "one score",
        ),
    ],
)
def test_a_bad_launcher_or_search(cli, arguments, message):
    code, out, err = cli("-m", "+recipe=dense_binary", *arguments)
    assert code == 2
    assert message in out + err
