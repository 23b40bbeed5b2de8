import gc
import os
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import pytest
import yaml
from hypothesis import HealthCheck, Phase, settings

import tfserve_export
from support import FIXTURES
from tfserve_export.cli import main

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.generate],  # shrinking a failure would take hundreds of exports
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Spare the garbage collector the libraries' objects, which live on, and run it less often."""
    gc.freeze()
    gc.set_threshold(10_000)


def pytest_itemcollected(item):
    quick = item.get_closest_marker("slow_except")
    if quick and item.callspec.id not in quick.args:
        item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def export():
    """Export with command-line arguments, and with the keyword arguments as a recipe."""

    def run(*arguments, **recipe):
        if recipe:
            Path("recipes").mkdir(exist_ok=True)
            recipe = {key: str(value) if isinstance(value, Path) else value for key, value in recipe.items()}
            Path("recipes/mine.yaml").write_text(yaml.safe_dump(recipe, sort_keys=False))
            arguments = ("+recipe=mine", *arguments)
        return tfserve_export.export(*arguments)

    return run


@pytest.fixture
def cli(capsys):
    """Run the command in this process: its exit code, standard output and standard error."""

    def run(*arguments):
        capsys.readouterr()
        code = main([str(each) for each in arguments])
        return code, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def shipped(tmp_path_factory):
    """One export of each shipped recipe, by name. Tests must leave them unchanged."""
    folder = tmp_path_factory.mktemp("shipped")
    inception = FIXTURES / "inception"
    extras = {
        "cifar10_jpeg": ["signature.methods=[predict,classify]"],
        "dense_binary": ["signature.methods=[predict,classify,regress]"],
        "inception_retrained": [
            f"source={inception}/retrained_graph.pb",
            f"labels.file={inception}/retrained_labels.txt",
        ],
    }
    return {
        name: tfserve_export.export(f"+recipe={name}", f"export_dir={folder}", "target.version=2.15", *arguments)
        for name, arguments in extras.items()
    }
