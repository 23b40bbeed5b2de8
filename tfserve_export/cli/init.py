"""Write a commented recipe for a model to ./recipes."""

import re
from pathlib import Path

from tfserve_export.cli.options import parser_for
from tfserve_export.cli.terminal import command, load_tensorflow, say, section, show_json
from tfserve_export.config.compose import compose
from tfserve_export.config.recipes import OWN_RECIPES
from tfserve_export.core.errors import ExportError, InputError
from tfserve_export.core.paths import source_path
from tfserve_export.core.questions import OpenQuestions, Question


def main(arguments: list[str]) -> int:
    parser = parser_for("init", __doc__)
    parser.add_argument("path", help="anything that source= takes")
    parser.add_argument("--name", help="of the recipe, and so of the model (default: from the path)")
    options = parser.parse_args(arguments)
    load_tensorflow()
    from tfserve_export.sources.formats.keras.screen import NeedsCode
    from tfserve_export.sources.inspect.inspection import inspect
    from tfserve_export.sources.inspect.starter_recipe import (
        is_complete,
        open_questions,
        recipe_for_code,
        starter_recipe,
    )
    from tfserve_export.study.beside import noticed_beside

    path = source_path(options.path)
    try:
        found = inspect(path)
        noticed = noticed_beside(_as_typed(options.path, path), found)
        name = _recipe_name(options.name or found.name)
        complete = is_complete(found) and all(each.is_chosen for each in noticed)
        text = starter_recipe(found, options.path, name, noticed)
    except NeedsCode as needs:
        name, complete = _recipe_name(options.name or path.stem), False
        text = recipe_for_code(needs, options.path, name)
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


def _questions_about(recipe: str) -> list[Question]:
    from tfserve_export.pipeline import study_only

    try:
        study_only(compose([f"+recipe={recipe}"]))
    except OpenQuestions as asked:
        return asked.questions
    except ExportError:  # the export will say it, once the user has had their turn at the recipe
        return []
    return []


def _as_typed(typed: str, path: Path) -> Path:
    """A relative path stays one, so that the recipe can move with the model."""
    return Path(typed) if Path(typed).exists() else path


def _recipe_name(wish: str) -> str:
    return re.sub(r"[^\w-]+", "_", wish).strip("_-") or "model"
