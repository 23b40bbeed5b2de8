"""What one more interpreter costs in memory, after a batch of 8.

python benchmarks/interpreter_memory.py VERSION/model.tflite...
"""

import sys
from pathlib import Path

import numpy as np
import psutil
import tensorflow as tf

ROWS, FREE_SIZE = 8, 128


def used(content: bytes) -> tf.lite.Interpreter:
    interpreter = tf.lite.Interpreter(model_content=content, num_threads=1)
    runner = interpreter.get_signature_runner()
    shapes = {alias: port["shape_signature"][1:] for alias, port in runner.get_input_details().items()}
    types = {alias: port["dtype"] for alias, port in runner.get_input_details().items()}
    runner(
        **{alias: np.ones([ROWS, *np.where(each < 0, FREE_SIZE, each)], types[alias]) for alias, each in shapes.items()}
    )
    return interpreter


if __name__ == "__main__":
    held = []  # so that no later one reuses their memory
    for file in map(Path, sys.argv[1:]):
        content = file.read_bytes()
        held.append(used(content))
        before = psutil.Process().memory_info().rss
        held += [used(content), used(content)]
        each = (psutil.Process().memory_info().rss - before) / 2
        print(f"{file}: {len(content) / 1e6:.0f} MB, and {each / 1e6:.0f} MB for each interpreter")
