"""Compose a `Config` with Hydra."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from tfserve_export.config.arguments import for_hydra
from tfserve_export.config.recipes import RecipeSearchPath, RecipeSource
from tfserve_export.config.schema import Config
from tfserve_export.config.switching import for_their_kinds
from tfserve_export.config.validate import KINDS, validate
from tfserve_export.core.errors import InputError
from tfserve_export.core.paths import CONF, local_path, place
from tfserve_export.core.phrases import listing

_PLUGIN_EXTRAS = {"hydra/launcher": ("joblib", "ray"), "hydra/sweeper": ("optuna",)}


def compose(arguments: Sequence[str], *, needs_source: bool = True) -> Config:
    values = composed(arguments)
    return to_config(values, values.hydra, needs_source=needs_source)


def composed(arguments: Sequence[str]) -> DictConfig:
    """Not yet validated, and with Hydra's own section."""
    outer = GlobalHydra.instance().hydra  # the caller may be a Hydra application itself
    GlobalHydra.instance().clear()
    try:
        with hydra_ready(), hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            return hydra.compose("config", for_hydra(arguments), return_hydra_config=True)
    finally:
        GlobalHydra.instance().hydra = outer


def without_hydra(values: DictConfig) -> DictConfig:
    return OmegaConf.masked_copy(values, [str(key) for key in values if key != "hydra"])


def to_config(values: DictConfig, run: Any, *, needs_source: bool = True) -> Config:
    """`run` is Hydra's own section, which knows the recipe and the arguments."""
    with _readable_errors():
        arguments: Any = OmegaConf.to_container(run.overrides.task)  # with their interpolations as typed
        plain = for_their_kinds(_resolved(without_hydra(values)), arguments)
    config, recipe = validate(plain, needs_source=needs_source), run.runtime.choices.get("recipe")
    if recipe and not config.name:
        return config.model_copy(update={"name": Path(recipe).name.removesuffix(".yaml")})
    return config


def _resolved(values: DictConfig) -> Any:
    """Resolve the configuration to plain data. An interpolation that names a kind's unset key gets its default."""
    sections = [group for group in KINDS if isinstance(values[group], DictConfig)]
    defaults = {group: KINDS[group].plain_defaults() for group in sections}
    plain: Any = OmegaConf.to_container(OmegaConf.merge(defaults, values), resolve=True, throw_on_missing=True)
    for group in sections:
        plain[group] = {key: plain[group][key] for key in values[group]}
    return plain


@contextmanager
def hydra_ready() -> Iterator[None]:
    """Tell Hydra of the schema and the recipes, and turn its errors into ours."""
    unstated: dict[str, Any] = {"export_dir": "exports", "preprocess": None, "input": {}, "output": {}}
    ConfigStore.instance().store("schema", Config().as_data() | unstated)
    Plugins.instance().register(RecipeSource)
    Plugins.instance().register(RecipeSearchPath)
    OmegaConf.register_new_resolver("local_path", _local_folder, replace=True)
    with _readable_errors():
        yield


def _local_folder(export_dir: object) -> str:
    """A sweep's trials are never uploaded."""
    found = place(str(export_dir))
    return str(found if isinstance(found, Path) else local_path("exports"))


@contextmanager
def _readable_errors() -> Iterator[None]:
    try:
        yield
    except MissingConfigException as cause:
        group, _, option = (cause.missing_cfg_file or "").rpartition("/")
        where = " Your own recipes go in ./recipes/NAME.yaml." if group == "recipe" else ""
        if extras := _PLUGIN_EXTRAS.get(group):
            wanted = [option] if option in extras else extras
            installs = " or ".join(f"pip install '.[{extra}]'" for extra in wanted)
            where = f" Extras add {' and '.join(wanted)}. In the project's folder, run: {installs}"
        raise InputError(
            f"{group} has no option '{option}'. It has: {listing(cause.options or [], 20)}.{where}"
        ) from cause
    except OverrideParseException as cause:
        raise InputError(
            f"Cannot read the argument {cause.override.lstrip('+')}. Write KEY=VALUE, with a value that holds "
            "spaces or punctuation in quotes: \"KEY='VALUE'\". --help lists the keys and commands."
        ) from cause
    except RecursionError as cause:
        raise InputError("The recipes build on each other in a circle. Check their defaults lists.") from cause
    except (HydraException, OmegaConfBaseException) as cause:
        text = f"{cause}\n{cause.__cause__ or ''}".replace("++", "")
        raise InputError(re.sub(r"\n\s*(object|reference)_type=.*", "", text).strip()) from cause
