"""Give a graph that decodes images by itself the same decoder as `input=jpeg`."""

from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.framework.types_pb2 import DT_INVALID, DT_UINT8

from tfserve_export.graph.build import splice
from tfserve_export.graph.hints import first_uses
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import attr
from tfserve_export.images.decode import Decoder
from tfserve_export.tensors import Spec

_SCOPE = "guarded_decode"


def guard_decoders(network: Network, max_pixels: int, *, fast: bool = False) -> None:
    served = network.depends_on_inputs()
    decoders = [
        node
        for node in network.of_type("DecodeJpeg", "DecodePng", "DecodeImage")
        if node.name in served and _is_plain(node)
    ]
    for node in decoders:
        options = {"dct_method": attr(node, "dct_method").s.decode()}
        if node.op == "DecodeJpeg":
            options |= {name: attr(node, name).b for name in ("fancy_upscaling", "try_recover_truncated")}
            options["acceptable_fraction"] = attr(node, "acceptable_fraction").f
        min_side = _resized_to(network, node.name) if fast else None
        decoder = Decoder(attr(node, "channels").i, max_pixels, options, min_side)
        image = splice(network, f"{node.name}/{_SCOPE}", node.input[0], Spec("string", ()), decoder)
        network.put_identity(node.name, image)
    if decoders:
        network.repairs.append(
            f"The graph's image decoder now takes JPEG, PNG, GIF and BMP, up to {max_pixels:,} pixels."
        )


def _is_plain(node: NodeDef) -> bool:
    gives_one_image = not attr(node, "expand_animations").b and attr(node, "dtype").type in (DT_INVALID, DT_UINT8)
    return gives_one_image and attr(node, "ratio").i in (0, 1) and _SCOPE not in node.name


def _resized_to(network: Network, tensor: str) -> int | None:
    """The longer side of the fixed size that the image is scaled to, if nothing else sees it first."""
    uses = list(first_uses(network, tensor))
    if len(uses) != 1:
        return None
    if uses[0].op == "ExpandDims":
        return _resized_to(network, uses[0].name)
    size = network.value(uses[0].input[1]) if uses[0].op.startswith("Resize") else None
    return None if size is None else int(size.max())
