"""Write a commented recipe for a model to ./recipes."""

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tfserve_export.cli.options import add_source, parser_for, typed_source
from tfserve_export.cli.terminal import command, load_tensorflow, say, section, short, show_json
from tfserve_export.config.compose import compose
from tfserve_export.config.recipes import OWN_RECIPES
from tfserve_export.core.copies import Copies
from tfserve_export.core.errors import ExportError, InputError
from tfserve_export.core.paths import Place, Url, source_place
from tfserve_export.core.questions import OpenQuestions, Question

if TYPE_CHECKING:
    from tfserve_export.sources.inspect.advice import Noticed


def main(arguments: list[str]) -> int:
    parser = parser_for("init", __doc__)
    add_source(parser)
    parser.add_argument("--name", help="of the recipe, and so of the model (default: from the path)")
    options = parser.parse_args(arguments)
    load_tensorflow()
    from tfserve_export.sources.inspect.starter_recipe import open_questions

    with Copies() as copies:
        name, text, complete = _first_recipe(typed_source(options), options.name, copies)
    file = OWN_RECIPES / f"{name}.yaml"
    file.parent.mkdir(exist_ok=True)
    try:
        with file.open("x", encoding="utf-8") as stream:
            stream.write(text)
    except FileExistsError as cause:
        raise InputError(f"{file} exists, and nothing is overwritten. Choose another --name.") from cause
    questions = _questions_about(name) if complete else []
    if questions:
        file.write_text(text + open_questions(questions), encoding="utf-8")
        complete = False
    if options.json:
        show_json({"recipe": file, "name": name, "complete": complete})
    else:
        say(f"Wrote {file}.")
        if not complete:
            say("The model leaves a choice: the recipe's comments say what to fill in.")
        section("Next", [command(f"+recipe={name}")])
    return 0


def _first_recipe(typed: str, wish: str | None, copies: Copies) -> tuple[str, str, bool]:
    """Its name, its text, and whether it leaves no choice."""
    from tfserve_export.releases.fetch import local_source
    from tfserve_export.sources.formats.keras.screen import NeedsCode
    from tfserve_export.sources.inspect.inspection import inspect
    from tfserve_export.sources.inspect.starter_recipe import is_complete, recipe_for_code, starter_recipe
    from tfserve_export.study.beside import noticed_beside

    source = source_place(typed)
    path = local_source(source, copies)
    wish = wish or copies.archive_name(path)
    try:
        found = inspect(path)
    except NeedsCode as needs:
        name = _recipe_name(wish or path.stem)
        return name, recipe_for_code(needs, typed, name), False
    noticed = [_as_typed(each, typed, source) for each in copies.named(noticed_beside(path, found))]
    name = _recipe_name(wish or found.name)
    complete = is_complete(found) and all(each.is_chosen for each in noticed)
    return name, starter_recipe(found, typed, name, noticed), complete


def _questions_about(recipe: str) -> list[Question]:
    from tfserve_export.pipeline import study_only

    try:
        study_only(compose([f"+recipe={recipe}"]))
    except OpenQuestions as asked:
        return asked.questions
    except ExportError:  # the export will say it, once the user has had their turn at the recipe
        return []
    return []


def _as_typed(noticed: "Noticed", typed: str, source: Place) -> "Noticed":
    """Beside a relative path a file gets one too, so that the recipe can move with the model."""
    if isinstance(source, Url):
        return replace(noticed, is_chosen=False, problem="copy it out of the bucket, and name the copy")
    is_relative = not Path(typed).is_absolute() and Path(typed).absolute() == source
    return replace(noticed, file=Path(str(short(noticed.file)))) if is_relative else noticed


def _recipe_name(wish: str) -> str:
    return re.sub(r"[^\w-]+", "_", wish).strip("_-") or "model"
