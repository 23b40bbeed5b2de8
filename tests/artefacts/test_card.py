"""The model card."""

import re
import shlex
from pathlib import Path

import pytest
import requests
from markdown_it import MarkdownIt

from support import labelled_wine
from support.preview import preview

CARD = "assets.extra/model_card.md"


def shown(version):
    """The text that a reader sees, and the kinds of markup around it."""
    tokens = MarkdownIt("gfm-like", {"linkify": False}).parse((version / CARD).read_text(encoding="utf-8"))
    inline = [child for token in tokens for child in token.children or []]
    return " ".join(each.content for each in inline), {each.type for each in inline}


@pytest.mark.parametrize("name", ["cifar10_jpeg", "dense_binary"])
def test_its_requests_work(shipped, monkeypatch, capsys, name):
    version = shipped[name].path
    monkeypatch.chdir(version)
    with preview(version.parent) as server:
        card = Path(CARD).read_text(encoding="utf-8").replace("http://localhost:8501", server.rest)
        _, _, file, url = shlex.split(re.search(r"```sh\n(.*)", card)[1])
        reply = requests.post(url, Path(file[1:]).read_bytes()).json()["predictions"]
        exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1], {})
    assert str(reply) in capsys.readouterr().out


def test_it_says_what_the_ports_mean_and_what_was_proved(shipped):
    text, _ = shown(shipped["cifar10_jpeg"].path)
    for fact in ("image_bytes", "image files", "classes, best first", "airplane", "probabilities", "as the source on"):
        assert fact in text


def test_scores_names_that_look_like_markup_and_a_rollback(export, cli):
    names = ["<img src=x>|*a*", "[b](http://c) _d_ `e`"]
    recipe = "+recipe=dense_binary", "name=a_*b*"
    first = export(*recipe, f"verify.samples={labelled_wine()}")
    assert f"On 40 labelled samples, the accuracy is {first.metrics['accuracy']:.1%}" in shown(first.path)[0]
    Path("names.txt").write_text("\n".join(names))
    text, markup = shown(export(*recipe, "labels.file=names.txt").path)
    assert all(each in text for each in [*names, "a_*b*, version 2"])
    assert markup == {"text", "strong_open", "strong_close"}
    assert cli("rollback", first.path.parent)[0] == 0
    assert re.search("version 3 .* copy of version 1", shown(first.path.parent / "3")[0])
