"""Keep TensorFlow from fusing ops that it fuses wrongly.

It fuses them only where oneDNN is on, so a proof on another CPU would see nothing. Each rewrite only moves signs, and
therefore gives the same bits as the source.
"""

from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.core.phrases import counted
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import control_inputs, data_inputs
from tfserve_export.passes.rule import LeftAlone, Rule


def avoid_wrong_fusions(network: Network) -> Network:
    return RestateSteepLeak.apply(RestateWideNormalisation.apply(RestateNormalisation.apply(network)))


class RestateNormalisation(Rule[tuple[str, NodeDef]]):
    """`x * scale + (beta - mean * scale)` becomes `x * scale - (mean * scale - beta)`.

    The first is fused where gamma and beta are constants. The fused layer norm takes epsilon to be 0.001, and the fused
    instance norm takes gamma to be one value per channel.
    """

    name = "avoid wrong fusions"
    kind = "repair"
    needs_plain_nodes = False

    def pattern(self) -> list[NodeDef]:
        return self.network.of_type("Add", "AddV2")

    def check(self, node: NodeDef) -> tuple[str, NodeDef]:
        """The two terms of the sum."""
        network, operands = self.view.unedited, data_inputs(node)
        for scaled, other in (operands, reversed(operands)):
            shift = _maker(network, other)
            if shift.op == "Sub" and any(network[each].op == "Mean" for each in _factors(network, shift.input[1])):
                return scaled, shift
        raise LeftAlone("it is not the sum in a normalisation")

    def rewrite(self, node: NodeDef, plan: tuple[str, NodeDef]) -> None:
        scaled, shift = plan
        beta, scaled_mean = data_inputs(shift)
        dtype = self.network.dtype(node.name)
        negated = self.network.add(f"{node.name}/shift", "Sub", scaled_mean, beta, *control_inputs(shift), T=dtype)
        self.network.put(node.name, "Sub", scaled, negated, T=dtype)

    def report(self, plans: list) -> str:
        return f"Restated {counted(len(plans), 'normalisation')}, which oneDNN would fuse wrongly."


class RestateWideNormalisation(Rule[tuple[str, str]]):
    """`y * gamma + beta` becomes `-(-beta - y * gamma)`, where Keras 2 normalises several axes with FusedBatchNorm.

    The first is fused into a layer norm that fails unless gamma is a vector.
    """

    name = "avoid wrong fusions"
    kind = "repair"
    needs_plain_nodes = False

    def pattern(self) -> list[NodeDef]:
        return self.network.of_type("Add", "AddV2")

    def check(self, node: NodeDef) -> tuple[str, str]:
        """The two terms of the sum."""
        network, operands = self.view.unedited, data_inputs(node)
        for scaled, beta in (operands, reversed(operands)):
            if any(_is_reshaped_norm(network, each) for each in _factors(network, scaled)):
                if len(self.view.shapes.get(beta) or ()) < 2:
                    raise LeftAlone("its gamma and beta are vectors")
                return scaled, beta
        raise LeftAlone("it is not the sum in a layer norm")

    def rewrite(self, node: NodeDef, plan: tuple[str, str]) -> None:
        scaled, beta = plan
        dtype = self.network.dtype(node.name)
        negated = self.network.add(f"{node.name}/shift", "Neg", beta, T=dtype)
        difference = self.network.add(f"{node.name}/negated", "Sub", negated, scaled, T=dtype)
        self.network.put(node.name, "Neg", difference, T=dtype)

    def report(self, plans: list) -> str:
        return f"Restated {counted(len(plans), 'normalisation')} of several axes, which oneDNN would fuse wrongly."


class RestateSteepLeak(Rule[None]):
    """`max(alpha * x, x)` becomes `-min(-alpha * x, -x)` for an alpha above 1, where it is not a LeakyRelu."""

    name = "avoid wrong fusions"
    kind = "repair"
    needs_plain_nodes = False

    def pattern(self) -> list[NodeDef]:
        return self.network.of_type("Maximum")

    def check(self, node: NodeDef) -> None:
        if not _is_steep_leak(self.view.unedited, node):
            raise LeftAlone("it is not a leaky ReLU with a slope above 1")

    def rewrite(self, node: NodeDef, plan: None) -> None:
        dtype = self.network.dtype(node.name)

        def op(kind: str, *inputs: str) -> str:
            return self.network.add(f"{node.name}/{kind}", kind, *inputs, T=dtype)

        negated = [op("Neg", each) for each in data_inputs(node)]
        self.network.put(node.name, "Neg", op("Minimum", *negated), T=dtype)

    def report(self, plans: list) -> str:
        return f"Restated {counted(len(plans), 'leaky ReLU')}, which oneDNN would fuse wrongly."


def _is_reshaped_norm(network: Network, tensor: str) -> bool:
    node = _maker(network, tensor)
    return node.op == "Reshape" and _maker(network, node.input[0]).op.startswith("FusedBatchNorm")


def _is_steep_leak(network: Network, node: NodeDef) -> bool:
    operands = data_inputs(node)
    for x, product in (operands, reversed(operands)):
        factors = _factors(network, product)
        if network.origin(x) in factors and network.dtype(x).is_floating:
            values = (network.value(network.outer_origin(factor)) for factor in factors)
            return any(value is not None and value.size == 1 and value.item() > 1 for value in values)
    return False


def _factors(network: Network, tensor: str) -> list[str]:
    """Empty unless the tensor is a product."""
    node = _maker(network, tensor)
    return [network.origin(edge) for edge in data_inputs(node)] if node.op == "Mul" else []


def _maker(network: Network, tensor: str) -> NodeDef:
    return network[network.origin(tensor)]
