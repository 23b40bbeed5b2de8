"""Recognise a loop that takes a sequence step by step through a cell, with or without a mask."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfserve_export.core.tensors import Shape
from tfserve_export.graph.network import Network
from tfserve_export.graph.nodes import attr, data_inputs, node_name, output_index
from tfserve_export.passes.exact.recurrent.body import LoopBody, UnknownLoop, require
from tfserve_export.passes.exact.recurrent.cell import Formula, Given, Linear, parts_of


@dataclass(frozen=True)
class LoopResult:
    tensor: str
    form: Literal["sequence", "last", "state"]  # `last` is a sequence of the last step alone
    formula: Formula
    initial: str | None  # the value before any step; None for zeros
    is_held: bool  # whether a masked step repeats the value before it, or gives zeros


@dataclass(frozen=True)
class Recurrence:
    loop: str
    sequence: str  # steps, rows, features
    shape: Shape  # of the sequence
    mask: str | None  # steps, rows, 1. A masked step leaves every state as it is.
    step_input: Given
    updates: dict[Given, Formula]  # for each state
    initial: dict[Given, str | None]
    results: list[LoopResult]

    @property
    def operands(self) -> list[str]:
        tensors = self.sequence, self.mask, *self.initial.values(), *(each.initial for each in self.results)
        return [each for each in tensors if each]


def read_loop(network: Network, loop: NodeDef, shapes: Mapping[str, Shape | None]) -> Recurrence | None:
    try:
        return _LoopReader(network, loop, shapes).recurrence()
    except UnknownLoop:
        return None


class _LoopReader:
    def __init__(self, network: Network, loop: NodeDef, shapes: Mapping[str, Shape | None]) -> None:
        self._loop, self._shapes = loop, shapes
        self._body = body = LoopBody(network, loop)
        self._counters = {each for each in body.next if self._counts_steps(each)}
        inputs, masks = self._items_read(tf.float32), self._items_read(tf.bool)
        require(len(inputs) == 1 and len(masks) <= 1)
        ((item, self._sequence),) = inputs.items()
        self._mask_item, self._mask = next(iter(masks), None), next(iter(masks.values()), None)
        self._steps, self._rows, features = self._shape(self._sequence, 3)
        self._step_input = body.formulas[item] = Given(features or 0)
        require(features and (not self._mask or self._shape(self._mask, 3)[1:] == (self._rows, 1)))
        self._states = {}
        for variable in body.next:
            if body.graph.dtype(variable) == tf.float32:
                rows, width = self._shape(body.start(variable), 2)
                require(rows == self._rows and width)
                self._states[variable] = body.formulas[variable] = Given(width or 0)

    def recurrence(self) -> Recurrence:
        require(self._ends_with_the_sequence(self._body.condition))
        results = self._results()
        updates: dict[Given, Formula] = {}
        initial = {}
        while True:
            parts = parts_of([*(each.formula for each in results), *updates.values()])
            unseen = {name: state for name, state in self._states.items() if state in parts and state not in updates}
            if not unseen:
                break
            for variable, state in unseen.items():
                updates[state], held = self._unmasked(self._body.next[variable])
                require(updates[state].width == state.width and (not self._mask or held == variable))
                initial[state] = self._initial(variable)
        require(any(isinstance(each, Linear) and self._step_input in each.kernels for each in parts))
        shape = self._shape(self._sequence, 3)
        return Recurrence(
            loop=self._loop.name,
            sequence=self._sequence,
            shape=shape,
            mask=self._mask,
            step_input=self._step_input,
            updates=updates,
            initial=initial,
            results=results,
        )

    def _results(self) -> list[LoopResult]:
        """All that the network takes from the loop."""
        network, name, results = self._body.outside, self._loop.name, {}
        reads = [(edge, node) for node in network.consumers()[name] for edge in data_inputs(node)]
        for edge, reader in [*reads, *((edge, None) for edge in network.outputs.values())]:
            if node_name(edge) != name:
                continue
            variable = self._body.variables[output_index(edge)]
            require(variable in self._body.next)
            if variable in self._states:
                formula, held = self._unmasked(self._body.next[variable])
                require(held in (None, variable) and formula.width == self._states[variable].width)
                require(held or not self._mask or not self._initial(variable))
                results[edge] = LoopResult(edge, "state", formula, self._initial(variable), bool(held))
            elif reader is not None and reader.op == "TensorListStack":
                results[reader.name] = self._stacked(f"{reader.name}:0", variable)
            else:
                raise UnknownLoop
        return list(results.values())

    def _stacked(self, tensor: str, variable: str) -> LoopResult:
        body = self._body
        write, reserve = body.source(body.next[variable], "TensorListSetItem"), body.start(variable)
        if not write or write[0] != variable:
            raise UnknownLoop
        sizes = body.source(reserve, "TensorListReserve")
        if not sizes:
            raise UnknownLoop
        _, index, item = write
        is_whole = index in self._counters and self._is_length(sizes[1])
        require(is_whole or (body.equals(index, 0) and body.equals(sizes[1], 1)))
        formula, held = self._unmasked(item)
        if held:  # then that state must be the item before
            require(self._unmasked(body.next[held]) == (formula, held) and self._states[held].width == formula.width)
        initial = self._initial(held) if held else None
        return LoopResult(tensor, "sequence" if is_whole else "last", formula, initial, bool(held))

    def _unmasked(self, tensor: str) -> tuple[Formula, str | None]:
        """What a real step gives, and the state that a masked one gives instead. None without a mask, or for zeros."""
        body = self._body
        if not self._mask:
            return body.formula(tensor), None
        select = body.source(tensor, "Select", "SelectV2")
        if not select:
            raise UnknownLoop
        mask, real, otherwise = select
        tile = body.source(mask, "Tile")
        if tile:
            require(body.equals(tile[1], [1, 1]) or body.equals(tile[1], [1, body.formula(real).width]))
            mask = tile[0]
        require(mask == self._mask_item and (otherwise in self._states or body.is_filled(otherwise, 0)))
        return body.formula(real), otherwise if otherwise in self._states else None

    def _initial(self, variable: str) -> str | None:
        """Keras runs the cell once to learn the shape of some zeros, which is spared by making them anew."""
        start = self._body.start(variable)
        return None if self._body.is_filled(start, 0) else start

    def _counts_steps(self, variable: str) -> bool:
        body = self._body
        terms = body.source(body.next[variable], "Add", "AddV2")
        return bool(
            terms and terms[0] == variable and body.equals(terms[1], 1) and body.equals(body.start(variable), 0)
        )

    def _items_read(self, dtype: tf.DType) -> dict[str, str]:
        """For each tensor that is one step of a sequence, that sequence."""
        body, items = self._body, {}
        for node in body.graph.of_type("TensorListGetItem"):
            if node.name not in body.outside and body.graph.dtype(node.name) == dtype:
                listed = body.source(node.input[0], "TensorListFromTensor")
                if not listed or body.graph.origin(node.input[1]) not in self._counters:
                    raise UnknownLoop
                items[f"{node.name}:0"] = listed[0]
        return items

    def _ends_with_the_sequence(self, condition: str) -> bool:
        both = self._body.source(condition, "LogicalAnd")
        if both:
            return all(map(self._ends_with_the_sequence, both))
        less = self._body.source(condition, "Less")
        return bool(less and less[0] in self._counters and self._is_length(less[1]))

    def _is_length(self, tensor: str) -> bool:
        body = self._body
        if body.constant(tensor) is not None:
            return body.equals(tensor, self._steps)
        picked = body.source(tensor, "StridedSlice")
        measured = body.source(picked[0], "Shape") if picked else None
        if not picked or not measured:
            return False
        is_first = body.equals(picked[1], [0]) and attr(body.graph[tensor], "shrink_axis_mask").i == 1
        return is_first and measured[0] in (self._sequence, *(body.source(self._sequence, "ReverseV2") or [])[:1])

    def _shape(self, tensor: str, rank: int) -> Shape:
        shape = self._shapes.get(tensor) or ()
        require(len(shape) == rank)
        return shape
