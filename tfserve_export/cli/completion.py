"""Tab completion, behind Hydra's flag -sc.

Hydra's own knows neither our commands nor `python -m`, and its script lets the shell expand the names that it offers.
"""

import os
import shlex
import sys
from pathlib import Path

from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins

from tfserve_export.config import COMMANDS
from tfserve_export.config.recipes import GROUPS, group_options, recipe_names
from tfserve_export.config.validate import known_keys, section_keys
from tfserve_export.core.errors import InputError

_PROGRAM = "tfserve-export"
_FLAGS = ("--json", "--multirun", "--verbose", "--help", "--hydra-help", "--cfg", "--version")
_PLUGIN_GROUPS = ("hydra/launcher", "hydra/sweeper")
# Bash replaces only what follows the last "=". Where nothing is offered, it completes a file's name.
_BASH = r"""_tfserve_export() {
    local line=${COMP_LINE:0:COMP_POINT} program=("${1/#\~/$HOME}") each
    local word=${line##* }
    COMPREPLY=()
    if [[ $1 != *tfserve-export ]]; then
        [[ $line == *" -m tfserve_export "* ]] || return
        program+=(-m tfserve_export)
    fi
    while IFS= read -r each; do
        printf -v each %q "${each#"${word%"$2"}"}"
        [[ $each == *[=.] ]] || each+=" "
        COMPREPLY+=("$each")
    done < <(COMP_LINE=$line "${program[@]}" -sc query=bash 2>/dev/null)
    (( ${#COMPREPLY[@]} == 0 )) || compopt -o nospace
}
complete -o default -F _tfserve_export"""
_FISH = f"complete -c {_PROGRAM} -a '(COMP_LINE=(commandline -cp) {_PROGRAM} -sc query=fish)'"


def complete(request: list[str]) -> None:
    names = [_PROGRAM]
    if Path(sys.argv[0]).name == "__main__.py":  # run as `python -m`, so that Python is completed too
        names.append(Path(sys.orig_argv[0]).name)
    programs = shlex.join(names)
    match " ".join(request).split("="):
        case ["install", "bash" | "zsh"]:
            print(_BASH, programs)
        case ["uninstall", "bash" | "zsh"]:
            print(f"complete -r {programs}\nunset -f _tfserve_export")
        case ["install", "fish"]:
            print(_FISH)
        case ["uninstall", "fish"]:
            print(f"complete -e -c {_PROGRAM}")
        case ["query", "bash" | "zsh" | "fish"]:
            for each in _completions(os.environ.get("COMP_LINE", "")):
                print(each)
        case _:
            raise InputError(
                f"-sc takes install=SHELL or uninstall=SHELL, for bash, zsh or fish; found '{' '.join(request)}'."
            )


def _completions(line: str) -> list[str]:
    *before, word = line.split(" ")
    words = [each for each in before if each][1:]
    if words[:2] == ["-m", "tfserve_export"]:
        words = words[2:]
    if words and words[0] in COMMANDS:
        return []
    key, is_value, _ = word.partition("=")
    if is_value:
        offers = [f"{key}={option}" for option in _options(key.lstrip("+"))]
    elif word.startswith("-"):
        offers = list(_FLAGS)
    else:
        offers = [*_keys(word), *(() if words else COMMANDS)]
    return sorted({each for each in offers if each.startswith(word) and each.isprintable()})


def _keys(word: str) -> list[str]:
    """A section's keys are offered once its dot is typed."""
    sections = section_keys()
    groups = ["recipe" if word.startswith("r") else "+recipe", *GROUPS, *_PLUGIN_GROUPS]
    keys = [key for key in known_keys() if key not in sections and ("." in key) == ("." in word)]
    return [f"{key}=" for key in groups + keys] + [f"{section}." for section in sections if "." not in word]


def _options(group: str) -> list[str]:
    if group in _PLUGIN_GROUPS:
        Plugins.instance()  # finds those that are installed
        return [name.removesuffix(".yaml") for name in ConfigStore.instance().list(group) if name.endswith(".yaml")]
    if group == "recipe":
        return recipe_names()
    return group_options(group) if group in GROUPS else []
