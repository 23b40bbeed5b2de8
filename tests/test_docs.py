"""The documentation's commands run, its recipes compose, and its reference is complete."""

import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import joblib
import keras
import pandas as pd
import pytest
import requests
import tensorflow as tf
from sklearn.preprocessing import StandardScaler

from support import FIXTURES, ROOT, encoded, picture, random, save_model, v1
from support.preview import preview
from tfserve_export.config.compose import compose
from tfserve_export.config.validate import known_keys

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def commands(page):
    """.ci/run runs the two that make a virtual environment."""
    runnable = (block for block in blocks(page, "sh") if not block.startswith("# Needs "))
    return [line for block in runnable for line in block.splitlines() if "venv" not in line]


def save_what_the_reader_has():
    shutil.copytree(FIXTURES / "inception", ".", dirs_exist_ok=True)
    Path("photo.jpg").write_bytes(encoded(picture(60, 80)))
    for seed, label in enumerate(["cat", "dog"]):
        Path("test_images", label).mkdir(parents=True)
        Path("test_images", label, "1.jpg").write_bytes(encoded(picture(seed=seed)))
    pooled = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(2, "softmax")]
    keras.Sequential([keras.Input((8, 8, 3)), *pooled]).save("cats.keras")

    table = pd.DataFrame({"age": [20.5, 61], "spend": [3.0, 12]})
    keras.Sequential([keras.Input((2,), name="x"), keras.layers.Dense(1)]).save("model.keras")
    joblib.dump(StandardScaler().fit(table), "scaler.joblib")
    table.to_csv("rows.csv", index=False)
    table.to_parquet("rows.parquet")

    def sentiment():
        ids = v1.placeholder(tf.int32, [None, None])
        return {"input_ids": ids}, {"logits": tf.cast(ids[:, :2], tf.float32) @ random(2, 2) + 1}

    save_model(sentiment, "sentiment/saved_model/1")
    Path("sentiment/vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\na\nfilm\n")
    Path("sentiment/tokenizer_config.json").write_text('{"do_lower_case": true, "model_max_length": 16}')
    Path("sentiment/config.json").write_text('{"id2label": {"0": "bad", "1": "good"}}')


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_commands(cli, page):
    """A page's whole programs and named recipes come first. Servers get a free port instead of 8501."""
    save_what_the_reader_has()
    for program in (block for block in blocks(page, "python") if block.startswith("import ")):
        exec(program, {})
    for name, recipe in re.findall(r"Save it as `(\S+)`:\n\n```yaml\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(recipe)
    lines = commands(page)
    url = "http://localhost:8501"
    with ExitStack() as servers:
        for line in lines:
            match shlex.split(line.replace("http://localhost:8501", url), comments=True):
                case ["tfserve-export", "serve", base, *_]:
                    server = servers.enter_context(preview(Path(base).absolute()))
                    url = server.rest
                case ["tfserve-export", *arguments]:
                    code, _, err = cli(*arguments)
                    assert code == 0, f"{line}\n{err}"
                case ["curl", "-d", data, address]:
                    server.repository.refresh()  # as it would within a second
                    body = Path(data[1:]).read_bytes() if data.startswith("@") else data
                    assert "predictions" in requests.post(address, body).json()
                case _:
                    subprocess.run(line, shell=True, check=True)


@pytest.mark.slow
def test_the_python_example(capsys):
    (example,) = blocks("README.md", "python")
    exec(example, {})
    assert "exports/cifar10_jpeg/1" in capsys.readouterr().out


@pytest.mark.parametrize("text", blocks("docs/guides/recipes.md", "yaml"))
def test_recipes_compose(text):
    Path("recipes").mkdir()
    Path("recipes/example.yaml").write_text(text)
    assert compose(["+recipe=example"]).name == "example"


def test_every_key_and_option_is_in_the_reference():
    reference = (ROOT / "docs/reference/configuration.md").read_text(encoding="utf-8")
    keys = known_keys()
    leaves = [key for key in keys if not any(other.startswith(f"{key}.") for other in keys)]
    options = [file.stem for file in (ROOT / "conf").glob("*/*.yaml")]
    assert [name for name in leaves + options if f"`{name}`" not in reference] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    def leads_somewhere(name, anchor):
        target = page.parent / name if name else page
        headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE) if target.is_file() else []
        anchors = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
        return target.is_file() and anchor in ("", *anchors)

    links = re.findall(r"\]\(([\w/.-]+\.(?:md|svg))?#?([\w-]*)\)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not leads_somewhere(*link)] == []


def test_the_manual_lists_every_page():
    listed = set(re.findall(r"\]\(([\w/-]+\.md)\)", (ROOT / "docs/README.md").read_text(encoding="utf-8")))
    assert listed == {page.relative_to(ROOT / "docs").as_posix() for page in PAGES[2:]} - {"README.md"}


def test_the_changelog_starts_with_this_release(cli):
    newest = re.search(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text(encoding="utf-8"), re.MULTILINE)[1]
    assert cli("--version") == (0, f"tfserve-export {newest}\n", "")
