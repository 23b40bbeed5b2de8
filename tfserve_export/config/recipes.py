"""Serve `./recipes` and the shipped recipes to Hydra as the group `recipe`."""

import copy
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import OmegaConf

from tfserve_export.config.kinds import TARGET
from tfserve_export.config.validate import KINDS, not_a_value, section_keys
from tfserve_export.core.errors import InputError
from tfserve_export.core.paths import CONF, RECIPES, read_text

OWN_RECIPES = Path("recipes")
MAX_REPEATS = 2_000  # values that a recipe's YAML aliases stand for
GROUPS = ("input", "preprocess", "output", "target", "optimize", "runtime")
_MODEL_HEADINGS = ("inputs", "outputs", "constants", "layers", "variables")
_OWN = "from_recipe_"  # starts the option that stands for a recipe's own list of steps, or its own optimisations
_SHIPPED = "shipped_"  # starts a name for a shipped recipe that the user's own of that name does not hide
_OWN_FORM = {"preprocess": list, "optimize": dict}
_SELECTOR = {"input": "kind", "output": "kind", "target": "platform", "runtime": "kind"}


class RecipeSearchPath(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        search_path.append("user", f"recipes://{OWN_RECIPES.absolute()}")
        search_path.append("tfserve_export", f"recipes://{RECIPES}")


class RecipeSource(ConfigSource):
    """A folder whose YAML files are the options of `recipe`, whatever the folder is called."""

    @staticmethod
    def scheme() -> str:
        return "recipes"

    def available(self) -> bool:
        return True

    def is_group(self, config_path: str) -> bool:
        return config_path in ("", "recipe")

    def is_config(self, config_path: str) -> bool:
        return self._file(config_path) is not None

    def load_config(self, config_path: str) -> ConfigResult:
        file = self._file(config_path)
        assert file is not None
        group, _, name = config_path.removesuffix(".yaml").partition("/")
        recipe = copy.deepcopy(_parsed(file, read_text(file)))
        values = _with_group_choices(recipe, name) if group == "recipe" else {group: recipe[group]}
        return ConfigResult(self.provider, self.full_path(), OmegaConf.create(values), header={"package": "_global_"})

    def _file(self, config_path: str) -> Path | None:
        group, _, name = config_path.removesuffix(".yaml").partition("/")
        if group != "recipe" and not name.startswith(_OWN):
            return None
        name = name.removeprefix(_OWN)
        if Path(self.path) == RECIPES:
            name = name.removeprefix(_SHIPPED)
        wanted = Path(self.path, name)
        return next((file for file in _recipes_in(wanted.parent) if file.stem == wanted.name), None)

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        if config_path == "recipe" and results_filter != ObjectType.GROUP:
            return [file.stem for file in _recipes_in(Path(self.path))]
        return ["recipe"] if config_path == "" and results_filter != ObjectType.CONFIG else []


def group_options(group: str) -> list[str]:
    return sorted(file.stem for file in (CONF / group).glob("*.yaml"))


def recipe_names() -> list[str]:
    return sorted({file.stem for folder in (OWN_RECIPES, RECIPES) for file in _recipes_in(folder)})


def _recipes_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("*") if file.suffix.lower() in (".yaml", ".yml"))


@lru_cache(maxsize=32)  # Hydra loads a recipe several times for each job of a sweep
def _parsed(file: Path, text: str) -> dict[Any, Any]:
    try:
        _require_few_repeats(file, yaml.compose(text, yaml.BaseLoader))
        literal = yaml.load(text, yaml.BaseLoader)  # in which every value is text
        recipe = OmegaConf.to_container(OmegaConf.create(text)) if isinstance(literal, dict) else None
    except yaml.YAMLError as cause:
        raise InputError(f"{file} is not valid YAML: {cause}") from cause
    if not isinstance(recipe, dict):
        raise InputError(f"{file} must hold keys such as 'source: PATH'. `tfserve-export init PATH` writes one.")
    for key, value in recipe.items():
        is_short_form = key in GROUPS or (key == "model" and isinstance(value, list))
        if key in section_keys() and not is_short_form and not isinstance(value, dict | None):
            raise InputError(f"{file}: {not_a_value(str(key))}")
    recipe, literal = _nested(recipe), _nested(literal)
    if isinstance((recipe.get("labels") or {}).get("names"), list):
        recipe["labels"]["names"] = literal["labels"]["names"]  # or YAML would read 010 as 8, and no as false
    sections = {key: _without_empty(key, value) for key, value in recipe.items()}
    return {key: value for key, value in sections.items() if value is not None}


def _require_few_repeats(file: Path, root: yaml.Node | None) -> None:
    """A few lines of aliases to aliases stand for millions of values."""
    seen, repeats, pending = set(), 0, [root]
    while pending:
        node = pending.pop()
        repeats += id(node) in seen
        seen.add(id(node))
        if repeats > MAX_REPEATS:
            raise InputError(f"The aliases in {file} repeat more than {MAX_REPEATS:,} values. Write it with fewer.")
        if isinstance(node, yaml.SequenceNode):
            pending += node.value
        elif isinstance(node, yaml.MappingNode):
            pending += [value for _, value in node.value]


def _nested(recipe: dict[Any, Any]) -> dict[Any, Any]:
    """Move each line such as `output.given: logits` into its section, and write out that section's short form."""
    nested = copy.deepcopy({key: value for key, value in recipe.items() if "." not in str(key)})
    output = nested.get("output")
    if isinstance(output, dict) and isinstance(output.get("heads"), dict):
        output["heads"] = {name: _in_long_form("output", head) for name, head in output["heads"].items()}
    for key, value in recipe.items():
        if key in nested:
            continue
        *sections, last = str(key).split(".")
        place = nested
        for section in sections:
            place[section] = _in_long_form(section, place.get(section) or {})
            place = place[section]
            if not isinstance(place, dict):
                raise InputError(f"{key}: the recipe gives {section} as {place!r}, which has no keys. Write it out.")
        place[last] = value
    return nested


def _in_long_form(section: str, value: Any) -> Any:
    if isinstance(value, str) and section in _SELECTOR:
        return {_SELECTOR[section]: value}
    return {"layers": value} if section == "model" and isinstance(value, list) else value


def _without_empty(key: object, section: Any) -> Any:
    """A heading with nothing under it means nothing, not null."""
    if key != "model" or not isinstance(section, dict):
        return section
    return {name: value for name, value in section.items() if value is not None or name not in _MODEL_HEADINGS}


def _with_group_choices(recipe: dict[str, Any], name: str) -> dict[str, Any]:
    """Move choices such as `output: top_k` into the defaults list, where the command line can override them.

    Hydra merges a recipe last, so a value left in its body would silently beat `output=raw`.
    """
    choices, chosen_in_defaults = {}, str(recipe.get("defaults"))
    for group in GROUPS:
        value = recipe.get(group)
        if isinstance(value, str):
            choices[group] = recipe.pop(group)
        elif group in KINDS and isinstance(value, dict) and value.get(TARGET):
            choices[group] = _OWN + name
            del recipe[group]
        elif isinstance(value, dict) and _SELECTOR.get(group) in value:
            if not isinstance(value[_SELECTOR[group]], str):
                several = " For a head on each of several outputs, use output.heads." if group == "output" else ""
                raise InputError(
                    f"{group}.{_SELECTOR[group]} takes one name; found {value[_SELECTOR[group]]}.{several}"
                )
            choices[group] = value.pop(_SELECTOR[group])
        elif isinstance(value, _OWN_FORM.get(group, ())) and f"/{group}" not in chosen_in_defaults:
            choices[group] = _OWN + name
            del recipe[group]
    if isinstance(recipe.get("model"), list):
        recipe["model"] = {"layers": recipe["model"]}
    defaults = recipe.get("defaults", [])
    defaults = defaults if isinstance(defaults, list) else [defaults, "_self_"]
    bases = [_SHIPPED + name if entry == name else entry for entry in defaults]
    if any(isinstance(entry, str) and entry != "_self_" for entry in bases):
        recipe = _without_foreign_keys_of_bases(recipe, choices)
    overrides = [{f"override /{group}": choice} for group, choice in choices.items()]
    return recipe | {"defaults": bases + overrides}


def _without_foreign_keys_of_bases(recipe: dict[str, Any], choices: dict[str, str]) -> dict[str, Any]:
    """A recipe that builds on another may choose another head or input, for which the other's keys are not meant."""
    overridden = (entry for entry in recipe["defaults"] if isinstance(entry, dict))
    chosen = {key.rpartition("/")[2]: value for entry in overridden for key, value in entry.items()} | choices
    for group in KINDS.keys() & chosen.keys():
        recipe[group] = dict.fromkeys(KINDS[group].foreign_keys({"kind": chosen[group]})) | recipe.get(group, {})
    heads = recipe.get("output", {}).get("heads")
    if isinstance(heads, dict):
        for name, head in heads.items():
            if isinstance(head, dict) and "kind" in head:
                heads[name] = dict.fromkeys(KINDS["output"].foreign_keys(head)) | head
    return recipe
