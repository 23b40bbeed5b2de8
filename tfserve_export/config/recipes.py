"""Serve `./recipes` and the shipped recipes to Hydra as the group `recipe`."""

from pathlib import Path
from typing import Any

import yaml
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import OmegaConf

from tfserve_export.errors import InputError
from tfserve_export.paths import RECIPES, read_text

GROUPS = ("input", "preprocess", "output", "target", "optimize")
_MODEL_HEADINGS = ("inputs", "outputs", "constants", "layers", "variables")
_OWN_STEPS = "preprocess/from_recipe_"  # the option that stands for a recipe's own list
_SELECTOR = {"input": "kind", "output": "kind", "target": "platform"}


class RecipeSearchPath(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        search_path.append("user", f"recipes://{Path.cwd() / 'recipes'}")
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
        recipe = _read(file)
        is_steps = config_path.startswith(_OWN_STEPS)
        values = {"preprocess": recipe["preprocess"]} if is_steps else _with_group_choices(recipe, file.stem)
        return ConfigResult(self.provider, self.full_path(), OmegaConf.create(values), header={"package": "_global_"})

    def _file(self, config_path: str) -> Path | None:
        group, _, name = config_path.removesuffix(".yaml").replace(_OWN_STEPS, "recipe/", 1).partition("/")
        files = (Path(self.path, name + suffix) for suffix in (".yaml", ".yml"))
        return next((file for file in files if file.is_file()), None) if group == "recipe" else None

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        if config_path == "recipe" and results_filter != ObjectType.GROUP:
            return sorted(file.stem for file in Path(self.path).glob("*.y*ml"))
        return ["recipe"] if config_path == "" and results_filter != ObjectType.CONFIG else []


def _read(file: Path) -> dict[Any, Any]:
    text = read_text(file)
    try:
        is_mapping = isinstance(yaml.compose(text), yaml.MappingNode)
        recipe = OmegaConf.to_container(OmegaConf.create(text)) if is_mapping else None
    except yaml.YAMLError as cause:
        raise InputError(f"{file} is not valid YAML: {cause}") from cause
    if not isinstance(recipe, dict):
        raise InputError(f"{file} must hold keys such as 'source: PATH'. `tfserve-export init PATH` writes one.")
    sections = {key: _without_empty(key, value) for key, value in recipe.items()}
    return {key: value for key, value in sections.items() if value is not None}


def _without_empty(key: object, section: Any) -> Any:
    """A heading with nothing under it means nothing, not null."""
    if key != "model" or not isinstance(section, dict):
        return section
    return {name: value for name, value in section.items() if value is not None or name not in _MODEL_HEADINGS}


def _with_group_choices(recipe: dict[str, Any], name: str) -> dict[str, Any]:
    """Move choices such as `output: top_k` into the defaults list, where the command line can override them.

    Hydra merges a recipe last, so a value left in its body would silently beat `output=raw`.
    """
    choices = {}
    for group in GROUPS:
        value = recipe.get(group)
        if isinstance(value, str):
            choices[group] = recipe.pop(group)
        elif isinstance(value, dict) and _SELECTOR.get(group) in value:
            choices[group] = value.pop(_SELECTOR[group])
        elif group == "preprocess" and isinstance(value, list):
            choices[group] = _OWN_STEPS.removeprefix("preprocess/") + name
            del recipe[group]
    if isinstance(recipe.get("model"), list):
        recipe["model"] = {"layers": recipe["model"]}
    overrides = [{f"override /{group}": choice} for group, choice in choices.items()]
    return recipe | {"defaults": [*recipe.get("defaults", []), *overrides]}
