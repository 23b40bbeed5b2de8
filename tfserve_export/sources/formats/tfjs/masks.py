"""Take a model with masks only where TensorFlow.js and Keras hand them on alike.

TensorFlow.js gives the latest mask to every layer that runs after it, whatever lies between. Only its recurrent layers
and Softmax use one, so its GlobalAveragePooling1D counts the padding too.
"""

from tfserve_export.sources.formats.keras.old.configs import Entry, entries, inner_entries, layer_entries
from tfserve_export.sources.formats.tfjs.layers import cannot_follow

_RECURRENT = ("SimpleRNN", "LSTM", "GRU", "HoldingBidirectional")
_USE_A_MASK = (*_RECURRENT, "ConvLSTM2D", "Softmax")
_HAND_IT_ON = (
    *("Activation", "AlphaDropout", "BatchNormalization", "Dense", "Dropout", "ELU", "GaussianDropout"),
    *("GaussianNoise", "LayerNormalization", "LeakyReLU", "PReLU", "ReLU", "SpatialDropout1D", "ThresholdedReLU"),
    "TimeDistributed",
)


def settle_masks(model: Entry) -> None:
    """Edit a config that `as_keras_config` gave, or refuse it."""
    layers = layer_entries(model)
    if not _uses_a_mask(model):
        for each in layers:
            each["config"].pop("mask_zero", None)
    makers = list(filter(_makes_a_mask, layers))
    if not makers:
        return
    for each in layers:
        if each["class_name"] == "GlobalAveragePooling1D":
            each["class_name"] = "UnmaskedAverage"
    if not _uses_a_mask(model):
        return
    chain = _chain_through(makers[0], model)
    if len(makers) > 1 or any(_uses_a_mask(each) and each not in chain for each in inner_entries(model)):
        raise cannot_follow(makers[0], "that hands its mask to other layers than Keras does, except in a plain chain")
    has_mask = True
    for layer in chain[chain.index(makers[0]) + 1 :]:
        if has_mask and layer["class_name"] in _RECURRENT:
            has_mask = layer["config"].get("layer", layer)["config"].get("return_sequences", False)
        elif _uses_a_mask(layer):
            raise cannot_follow(layer, f"that and Keras differ in what it does with the mask of {_name(makers[0])}")
        elif layer["class_name"] not in _HAND_IT_ON:
            has_mask = False


def _name(layer: Entry) -> str:
    return str(layer["config"].get("name"))


def _makes_a_mask(layer: Entry) -> bool:
    return layer["class_name"] == "Masking" or bool(layer["config"].get("mask_zero"))


def _uses_a_mask(entry: Entry) -> bool:
    """Whether it, or anything that it holds, would."""
    return any(each["class_name"] in _USE_A_MASK for each in entries(entry))


def _chain_through(maker: Entry, model: Entry) -> list[Entry]:
    """The layers before and after it, for as long as each is the only taker of the one before, and takes no other."""
    layers = inner_entries(model)
    if maker not in layers:
        return []
    if model["class_name"] == "Sequential":
        return layers
    chains: list[list[Entry]] = []
    for layer in layers:  # each comes after those that it takes, unless it is called twice
        chain = next((each for each in chains if _is_only_taker(layer, each[-1], layers)), None)
        if chain:
            chain.append(layer)
        else:
            chains.append([layer])
    return next(chain for chain in chains if maker in chain)


def _is_only_taker(layer: Entry, before: Entry, layers: list[Entry]) -> bool:
    if layer["inbound_nodes"] != [[[before["name"], 0, 0, {}]]]:
        return False
    taken = [tensor[0] for each in layers for call in each["inbound_nodes"] for tensor in call]
    return len(before["inbound_nodes"]) <= 1 and taken.count(before["name"]) == 1
