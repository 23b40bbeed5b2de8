"""Pool where there is least to pool."""

from tfserve_export.graph.network import Network
from tfserve_export.optimize.patterns import View, is_dense_window
from tfserve_export.phrases import counted


def pool_after_projection(network: Network) -> None:
    """An average pool and a 1x1 convolution commute, so one that narrows can go first."""
    view, moved = View(network), 0
    for pool in view.plain("AvgPool"):
        conv = view.only_reader(pool)
        if conv is None or conv.op != "Conv2D" or not is_dense_window(conv) or not is_dense_window(pool):
            continue
        kernel = view.kernel(conv)
        is_global = pool.attr["padding"].s == b"VALID"  # the pool shrinks the image, and so the convolution's work
        if kernel is None or kernel.shape[:2] != (1, 1) or kernel.shape[3] >= kernel.shape[2] or is_global:
            continue
        last, moved_ahead = (
            conv,
            network.add(f"{conv.name}/early", conv.op, network[pool.name].input[0], conv.input[1], **conv.attr),
        )
        if (
            bias := view.only_reader(conv)
        ) and bias.op == "BiasAdd":  # padding is left out of the average, so this commutes too
            last, moved_ahead = (
                bias,
                network.add(f"{bias.name}/early", bias.op, moved_ahead, bias.input[1], **bias.attr),
            )
        network.put(last.name, pool.op, moved_ahead, **pool.attr)
        moved += 1
    if moved:
        network.optimizations.append(f"Moved {counted(moved, 'average pool')} after a narrowing 1x1 convolution.")
