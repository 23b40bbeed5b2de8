"""docs/reference/checks.md lists the code of every warning and error that the package can make, and no other."""

import ast
import re

from support import ROOT

# `report` is the package's name for a choice between the other two.
LEVELS = {"warning": "warning", "error": "error", "report": "either"}
OWN_REPLIES = ("expected", "own reference")  # the checks that share their cases, as f"{check}.case"


def spelt_out(code, constants):
    match code:
        case ast.Constant(value=text):
            return [text]
        case ast.Name(id=name):
            return spelt_out(constants[name], constants)
        case ast.JoinedStr(values=[ast.FormattedValue(value=ast.Name(id="check")), ast.Constant(value=case)]):
            return [check + case for check in OWN_REPLIES]
    raise AssertionError(f"Write the code {ast.unparse(code)} out, so that it can be searched for.")


def made_in(file):
    module = ast.parse(file.read_text(encoding="utf-8"))
    constants = {ast.unparse(each.targets[0]): each.value for each in module.body if isinstance(each, ast.Assign)}
    for node in ast.walk(module):
        match node:
            case ast.Call(func=ast.Name(id=maker), args=[code, *_]) if maker in LEVELS:
                yield from ((each, LEVELS[maker]) for each in spelt_out(code, constants))


def test_the_listed_codes_are_those_of_the_source():
    table = (ROOT / "docs/reference/checks.md").read_text(encoding="utf-8").partition("## Codes")[2]
    listed = re.findall(r"^\| `([a-z -]+\.[a-z0-9-]+)` \| (\w+) \|", table, re.MULTILINE)
    made = {each for file in (ROOT / "tfserve_export").rglob("*.py") for each in made_in(file)}
    assert set(listed) == made
    assert len(dict(listed)) == len(listed)
