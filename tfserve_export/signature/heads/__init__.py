"""The heads. Each option of conf/output names a module here, whose `make` gives the `Head`."""

import importlib

from tfserve_export.core.errors import InputError
from tfserve_export.core.phrases import listing
from tfserve_export.data.labels import read_labels
from tfserve_export.signature.heads.base import Head, HeadSettings, ModelOutputs
from tfserve_export.signature.heads.several import SeveralHeads


def make_head(settings: HeadSettings, outputs: ModelOutputs) -> Head:
    named = getattr(settings.output, "heads", None)
    if not named:
        return importlib.import_module(f"{__name__}.{settings.output.kind}").make(settings, outputs)
    main, heads = settings.output.of or next(iter(named)), {}
    for name, own in named.items():
        if (of := own.of or name) not in outputs.answers[0]:
            raise InputError(
                f"output.heads.{name}: the model has no output {of}. It has: {listing(outputs.answers[0])}. "
                "Call the head by one of those, or name it in the head's own key 'of'."
            )
        labels = settings.labels_from if name == main and not own.has_labels else own.labels
        methods = settings.methods if name == main else ["predict"]
        try:
            stated = own.model_copy(update={"of": of})
            own_settings = HeadSettings(stated, read_labels(labels), labels, methods, f"output.heads.{name}")
            heads[name] = make_head(own_settings, outputs)
        except InputError as cause:
            raise InputError(f"output.heads.{name}: {cause}") from cause
    return SeveralHeads(settings, heads, main)
