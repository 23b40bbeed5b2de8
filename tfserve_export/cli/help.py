"""The text of --help. Hydra's own takes seconds: it copies all launchers' settings for each group that it lists."""

from contextlib import suppress
from string import Template
from typing import Any

from omegaconf import OmegaConf

from tfserve_export.cli.terminal import say
from tfserve_export.config.compose import composed, without_hydra
from tfserve_export.config.kinds import KindSection
from tfserve_export.config.recipes import GROUPS, group_options, recipe_names
from tfserve_export.config.validate import KINDS


def show_help(arguments: list[str]) -> None:
    """Print the help, with the configuration that the other `arguments` add up to."""
    config = composed(arguments)
    options = {group: group_options(group) for group in GROUPS}
    groups = [f"{group}: {', '.join(names)}\n" for group, names in ({"recipe": recipe_names()} | options).items()]
    stated: Any = OmegaConf.to_container(without_hydra(config))
    for group, kinds in KINDS.items():
        with suppress(ValueError):  # for a kind that does not exist
            stated[group] = _defaults_of(kinds.chosen_by(stated[group])) | stated[group]
    values = OmegaConf.to_yaml(stated)
    say(Template(config.hydra.help.template).substitute(APP_CONFIG_GROUPS="".join(groups), CONFIG=values).rstrip())


def _defaults_of(settings: type[KindSection]) -> dict[str, Any]:
    return settings.model_construct().model_dump(mode="json", by_alias=True, exclude={"labels"}, warnings=False)
