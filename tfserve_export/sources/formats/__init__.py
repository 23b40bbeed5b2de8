"""The formats that a source may have. A new one is a `Reader` in a file of its own, and a line in `READERS`."""

from tfserve_export.sources.formats.checkpoint import CheckpointReader
from tfserve_export.sources.formats.frozen_graph import FrozenGraphReader
from tfserve_export.sources.formats.keras.reader import KerasReader
from tfserve_export.sources.formats.saved_model import SavedModelReader
from tfserve_export.sources.formats.tfjs.reader import TfjsReader
from tfserve_export.sources.reader import Reader

# The first that recognises a path reads it.
READERS: list[Reader] = [
    SavedModelReader(),
    TfjsReader(),  # before Keras, whose architecture in JSON looks much the same
    KerasReader(),
    CheckpointReader(),
    FrozenGraphReader(),  # stays last: a GraphDef has no mark to know it by, so this takes any file
]
