"""The LiteRT file's own reply to the sample request, since in float16 or int8 it is not the SavedModel's."""

from pathlib import Path

from tfserve_export.artefacts.litert.load import LiteRtModel
from tfserve_export.artefacts.savedmodel.sample import read_sample_request, write_reply
from tfserve_export.core import layout
from tfserve_export.core.tensors import DEFAULT_SIGNATURE
from tfserve_export.data.predict_json import read_predict


def write_litert_reply(folder: Path) -> None:
    """Call it once the file is proved. It does nothing in a version without that file, or without a sample request."""
    if not all((folder / name).is_file() for name in (layout.LITERT, layout.SAMPLE_REQUEST)):
        return
    with LiteRtModel(folder) as model:
        request = read_predict(read_sample_request(folder), model.signatures[DEFAULT_SIGNATURE].inputs)
        write_reply(folder / layout.LITERT_REPLY, model.run(request.feeds))
