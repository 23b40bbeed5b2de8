"""Reproduce the figures in docs/reference/performance.md. It takes ten to twenty minutes on two cores.

    python benchmarks/run.py [serving] [first_request] [commands] [sweep] [memory]

Each ratio compares runs that were interleaved in this one invocation. Keep the machine otherwise idle.
"""

import argparse
import tempfile
from pathlib import Path

from tfserve_export.cli.terminal import load_tensorflow


def main() -> None:
    load_tensorflow()
    from measurements import commands, first_request, memory, serving, sweep
    from workbench import Workbench

    sections = {each.__name__: each for each in (serving, first_request, commands, sweep, memory)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", metavar="|".join(sections))
    chosen = parser.parse_args().sections or sections
    with tempfile.TemporaryDirectory() as folder:
        bench = Workbench(Path(folder))
        for name in chosen:
            print(f"\n{name}")
            for line in sections[name](bench):
                print(f"  {line}", flush=True)


if __name__ == "__main__":
    main()
