"""The documentation's commands run, its recipes compose, and its reference is complete."""

import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import keras
import pytest
import requests

from support import FIXTURES, ROOT, encoded, picture
from support.preview import preview
from tfserve_export.config.compose import compose
from tfserve_export.config.validate import known_keys

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README.md", "docs/guide.md", "docs/operating.md"])
def test_commands(cli, page):
    """.ci/run runs the two that make a virtual environment. Servers get a free port instead of 8501."""
    shutil.copytree(FIXTURES / "inception", ".", dirs_exist_ok=True)
    Path("photo.jpg").write_bytes(encoded(picture(60, 80)))
    keras.Sequential([keras.Input((2,), name="x"), keras.layers.Dense(1)]).save("model.keras")
    Path("rows.csv").write_text("x0,x1\n1.5,2\n")
    lines = [line for block in blocks(page, "sh") for line in block.splitlines() if "venv" not in line]
    assert len(lines) > 5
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
                case ["curl", "-d", file, address]:
                    server.repository.refresh()  # as it would within a second
                    assert "predictions" in requests.post(address, Path(file.removeprefix("@")).read_bytes()).json()
                case _:
                    subprocess.run(line, shell=True, check=True)


@pytest.mark.slow
def test_the_python_example(capsys):
    (example,) = blocks("README.md", "python")
    exec(example, {})
    assert "exports/cifar10_jpeg/1" in capsys.readouterr().out


@pytest.mark.parametrize("text", blocks("docs/recipes.md", "yaml"))
def test_recipes_compose(text):
    Path("recipes").mkdir()
    Path("recipes/example.yaml").write_text(text)
    assert compose(["+recipe=example"]).name == "example"


def test_every_key_and_option_is_in_the_reference():
    reference = (ROOT / "docs/configuration.md").read_text(encoding="utf-8")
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

    links = re.findall(r"\]\(([\w/.]+\.md)?#?([\w-]*)\)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not leads_somewhere(*link)] == []
