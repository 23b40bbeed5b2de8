"""The program that prints an MLIR module, since a damaged one can crash the parser's process.

python mlir_process.py LIBRARY [PASSES] < MODULE

It loads only LIBRARY, TensorFlow's binding of MLIR, as importing all of TensorFlow takes several times as long.
"""

import importlib.machinery
import importlib.util
import sys


def main(library: str, passes: str = "") -> None:
    loader = importlib.machinery.ExtensionFileLoader("_pywrap_mlir", library)
    mlir = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(loader.name, loader, origin=library))
    text = mlir.ExperimentalRunPassPipeline(sys.stdin.buffer.read(), passes.encode(), False)
    sys.stdout.buffer.write(text.encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
