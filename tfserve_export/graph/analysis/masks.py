"""Whether a network's mask is 1 for the tokens of a text, as BERT's is, or for its padding."""

import numpy as np

from tfserve_export.core.tensors import Batch
from tfserve_export.core.tolerance import Tolerance
from tfserve_export.graph.execute import RUN_ERRORS, NetworkRunner
from tfserve_export.graph.network import Network


def marks_padding(network: Network, mask: str, row: Batch, other: Batch) -> bool:
    """The two rows differ only in the ids of their padding, where `mask` is 0."""
    length = row[mask].shape[1]
    with NetworkRunner(network) as run:

        def at_first_token(inputs: Batch) -> Batch:
            answers = run(network.batching.feeds(inputs))
            return {
                alias: values[tuple(slice(1 if size == length else None) for size in values.shape)]
                for alias, values in answers.items()
            }

        def reads_padding(values: np.ndarray) -> bool:
            first, second = (at_first_token(each | {mask: values}) for each in (row, other))
            return bool(Tolerance().compare(actual=first, expected=second).faults)

        try:
            return reads_padding(row[mask]) and not reads_padding((row[mask] == 0).astype(row[mask].dtype))
        except RUN_ERRORS:
            return False
