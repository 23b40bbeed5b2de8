"""Layers of Keras 1 that have no successor of the same name. Early Keras 2 still had most of them."""

from tfserve_export.sources.formats.keras.old.configs import Entry, refusal

_MERGES = {"sum": "Add", "mul": "Multiply", "ave": "Average", "max": "Maximum"}
_OF_ANY_LAYER = ("name", "trainable", "dtype", "batch_input_shape")
# The keys that tell Keras's class from a user's of the same name, and the keys that its stand-in takes.
_REMOVED = {
    "Highway": ({"init", "W_constraint", "input_dim"}, ("activation", "bias")),
    "MaxoutDense": ({"init", "W_constraint", "input_dim"}, ("output_dim", "nb_feature", "bias")),
    "SReLU": ({"t_left_init"}, ()),
    "ParametricSoftplus": ({"alpha_init"}, ()),
}


def is_merge(entry: Entry) -> bool:
    return entry["class_name"] == "Merge" and "concat_axis" in entry["config"]


def replace_removed(entry: Entry) -> None:
    kind, old = entry["class_name"], entry["config"]
    if is_merge(entry):
        _replace_merge(entry)
    elif kind in _REMOVED and _REMOVED[kind][0] <= old.keys():
        entry["config"] = {key: old[key] for key in (*_OF_ANY_LAYER, *_REMOVED[kind][1]) if key in old}
        entry["class_name"] = f"Old{kind}"


def _replace_merge(entry: Entry) -> None:
    old = entry["config"]
    mode = old["mode"] if old.get("mode_type", "raw") == "raw" else None
    if mode in _MERGES:
        kind, settings = _MERGES[mode], {}
    elif mode == "concat":
        kind, settings = "Concatenate", {"axis": old["concat_axis"]}
    elif mode in ("dot", "cos"):
        kind, settings = "Dot" if mode == "dot" else "CosineMerge", {"axes": old["dot_axes"]}
    else:
        raise refusal(entry, "its mode is a Python function, which is never run")
    entry.update(class_name=kind, config={"name": old["name"], **settings})
