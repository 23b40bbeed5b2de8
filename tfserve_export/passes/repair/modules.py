"""Write a JAX module for the server that is to run it. JAX writes for a newer one than has been released."""

import copy

from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.config.server_ops import ModuleSupport
from tfserve_export.graph import stablehlo
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import attr
from tfserve_export.graph.xla import CALL_MODULE

_SHARDY_SINCE = 10  # a version of the op


def restate_modules(network: Network, server: ModuleSupport) -> Network:
    """A module that cannot be stated for that server is left as it is, for the target's rules to report."""
    if not any(_is_too_new(node, server) for node in network.with_bodies()):
        return network
    network = network.copy()
    network.nodes, network.functions = copy.deepcopy(network.nodes), copy.deepcopy(network.functions)
    restated = [_restate(node, server) for node in network.with_bodies() if _is_too_new(node, server)]
    if all(restated):
        network.repairs.append(
            f"Restated the JAX module in StableHLO {stablehlo.dotted(server.stablehlo)} or older, for the server."
        )
    return network


def _is_too_new(node: NodeDef, server: ModuleSupport) -> bool:
    if node.op != CALL_MODULE:
        return False
    module = attr(node, "module").s
    held = stablehlo.contents(module)
    if held and held.has_dynamic_composites:
        return True
    return attr(node, "version").i > server.call_version or stablehlo.written_for(module) > server.stablehlo


def _restate(node: NodeDef, server: ModuleSupport) -> bool:
    module = attr(node, "module").s
    older = stablehlo.rewritten_for(module, min(server.stablehlo, stablehlo.written_for(module) or server.stablehlo))
    if older is None:
        return False
    node.attr["module"].s = older
    # Version 9 of the op added side effects, and version 10 Shardy. A module that passed the screen has neither.
    node.attr["version"].i = min(attr(node, "version").i, server.call_version)
    if server.call_version < _SHARDY_SINCE:
        node.attr.pop("use_shardy_partitioner", None)
    return True
