"""Keep what a network needs at load time: the ops that fill its tables, and the files that they read."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from tfserve_export.core.errors import CheckFailed
from tfserve_export.core.findings import error
from tfserve_export.core.phrases import counted, listing
from tfserve_export.graph.graph import Graph
from tfserve_export.graph.network import SETUP_DONE, Network, resource_identity
from tfserve_export.graph.nodes import data_inputs
from tfserve_export.graph.screen import TABLE, TABLE_FILLER, path_source

FindAsset = Callable[[str], Path | None]  # from the tensor that names a file


def with_tables_filled(network: Network, live: Graph, source: Graph, find_asset: FindAsset) -> Network:
    """Make the network fill its tables when it is loaded. `live` is the part of it that runs."""
    tables = {resource_identity(node): node for node in live.nodes.values() if TABLE.fullmatch(node.op)}
    if not tables:
        return network
    network = network.copy()
    candidates = (node for node in source.nodes.values() if TABLE_FILLER.fullmatch(node.op))
    fillers = {resource_identity(source[source.origin(node.input[0])]): node for node in candidates}
    fillers = {table: node for table, node in fillers.items() if table in tables}
    empty = [node.name for table, node in tables.items() if table not in fillers and "Mutable" not in node.op]
    if empty:
        message = f"Nothing in the source fills the table {listing(empty)}."
        raise CheckFailed(
            [error("tables.no-initializer", message, "Use a checkpoint or SavedModel that still has its initializer.")]
        )

    network.setup = setup = source.copy()
    for filler in fillers.values():
        setup.edit(filler.name).input[:] = data_inputs(filler)
        file = find_asset(path_source(source, filler)) if "TextFile" in filler.op else None
        if file:
            name = setup.add_const("asset", np.array(file.name.encode(), object))
            setup[filler.name].input[1] = name
            network.assets[name] = file
        network.run_at_load(filler.name)
    network.setup = setup.subgraph([SETUP_DONE] if fillers else [])
    network.drop_controls({filler.name for filler in fillers.values()})
    for graph in (network, network.setup):
        for node in [node for node in graph.nodes.values() if TABLE.fullmatch(node.op)]:
            graph.edit(node.name).attr["shared_name"].s = resource_identity(node).encode()
    network.prune()
    assets = f" and {counted(len(network.assets), 'asset')}" if network.assets else ""
    network.repairs.append(f"Kept {counted(len(tables), 'lookup table')}{assets}, filled when the model loads.")
    return network


def with_assets_embedded(network: Network, live: Graph, source: Graph, find_asset: FindAsset) -> Network:
    """Put constants in the place of the files that the network would read for every request."""
    network = network.copy()
    for node in live.of_type("ReadFile"):
        file = find_asset(path_source(source, source[node.name])) if node.name in source else None
        if file:
            network.put_const(node.name, np.array(file.read_bytes(), object))
    network.prune()
    return network
