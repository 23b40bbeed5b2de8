import json
import subprocess
import sys
from pathlib import Path

import pytest

from support import labelled_wine
from tfserve_export.cli import main


def test_an_export(cli):
    code, out, _ = cli("--json", "+recipe=dense_binary")
    result = json.loads(out)
    manifest = json.loads(Path(result["path"], "assets.extra/manifest.json").read_text())
    assert (code, result["ok"], result["path"]) == (0, True, str(Path("exports/dense_binary/1").absolute()))
    assert all(result[key] == manifest[key] for key in ("version", "checks", "metrics", "signatures", "config"))


def test_a_failed_check(cli):
    samples = f"verify.samples={labelled_wine()}"
    code, out, err = cli("+recipe=dense_binary", samples, "output.threshold=1", "verify.min_accuracy=1", "--json")
    result = json.loads(out)
    (failed,) = [each for each in result["findings"] if each["level"] == "error"]
    assert (code, result["exit_code"], result["ok"]) == (1, 1, False)
    assert failed["code"] == "accuracy.below-floor"
    assert failed["message"] in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sourc=a"], "Did you mean source"),
        (["+recipe=dense_binary", "output.threshold=7"], "output.threshold"),
        (["+recipe=absent"], "no option 'absent'"),
        (["source=absent"], "absent"),
        (["--cfg", "job"], "Nothing was exported"),
        (["--no-such-flag"], "Nothing was exported"),
        (["-m", "+recipe=dense_binary", "optimize=exact,absent"], "no option 'absent'"),
        *(([command, "absent"], "absent") for command in ("inspect", "init", "check", "bench", "versions")),
    ],
)
def test_bad_input(cli, arguments, message):
    code, out, err = cli(*arguments, "--json")
    result = json.loads(out)
    assert (code, result["exit_code"], result["ok"], result["findings"]) == (2, 2, False, [])
    assert message in result["error"]
    assert message in err


def test_a_bad_flag_of_a_command(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["prune", "base", "--keep", "many", "--json"])
    assert "found 'many'" in json.loads(capsys.readouterr().out)["error"]


def test_a_sweep(cli):
    samples = f"verify.samples={labelled_wine()}"
    code, out, _ = cli("-m", "--json", "+recipe=dense_binary", "output.threshold=7,1,0.5", samples)
    result = json.loads(out)
    assert (code, result["exit_code"], result["measure"], result["error"]) == (2, 2, "accuracy", None)
    ranks = [(job["rank"], job["settings"]["output.threshold"]) for job in result["jobs"]]
    assert ranks == [(1, "0.5"), (2, "1"), (None, "7")]
    assert result["publish"] == ["+recipe=dense_binary", "output.threshold=0.5", samples]


@pytest.mark.slow
def test_what_model_code_prints_stays_off_standard_output():
    Path("noisy.py").write_text(
        "import atexit, ctypes, os, sys\n"
        "print('by print'); print('by stream', file=sys.__stdout__); os.system('echo by child')\n"
        "ctypes.CDLL(None).puts(b'by C'); atexit.register(print, 'by atexit')\n"
    )
    import keras

    keras.Sequential([keras.Input([2]), keras.layers.Dense(1)]).save("model.keras")
    arguments = ["source=model.keras", "model.code=[noisy.py]", "--json"]
    run = subprocess.run([sys.executable, "-m", "tfserve_export", *arguments], capture_output=True, text=True)
    assert json.loads(run.stdout)["ok"]
    assert all(f"by {way}" in run.stderr for way in ("print", "stream", "child", "C", "atexit"))
