"""One step of a recurrent layer as a formula, which is the same however its products and gates were arranged."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import permutations, product

import numpy as np
import tensorflow as tf

POINTWISE = {
    "AddV2": tf.add,
    "Sub": tf.subtract,
    "Mul": tf.multiply,
    "RealDiv": tf.realdiv,
    "Maximum": tf.maximum,
    "Minimum": tf.minimum,
    "Sigmoid": tf.sigmoid,
    "Tanh": tf.tanh,
    "Relu": tf.nn.relu,
    "Relu6": tf.nn.relu6,
    "Elu": tf.nn.elu,
    "Selu": tf.nn.selu,
    "Softsign": tf.nn.softsign,
    "Softplus": tf.nn.softplus,
}
_LSTM_ACTIVATIONS = "Sigmoid", "Sigmoid", "Tanh", "Sigmoid"


@dataclass(frozen=True, eq=False)
class Given:
    """The step's input, or a state. Like every formula, it stands for a float32 matrix with a row for each example."""

    width: int


@dataclass(frozen=True, eq=False)
class Linear:
    """The sum of a bias and of each formula times its kernel."""

    kernels: Mapping["Formula", np.ndarray]
    bias: np.ndarray

    @property
    def width(self) -> int:
        return len(self.bias)

    def columns(self, which: slice) -> "Linear":
        return Linear({each: kernel[:, which] for each, kernel in self.kernels.items()}, self.bias[which])


@dataclass(frozen=True, eq=False)
class Pointwise:
    op: str
    operands: tuple["Formula | np.ndarray", ...]
    width: int


Formula = Given | Linear | Pointwise


def parts_of(formulas: Iterable[Formula]) -> list[Formula]:
    """The formulas and all that they are made of, each after its operands."""
    parts: dict[Formula, None] = {}

    def visit(formula: Formula | np.ndarray) -> None:
        if isinstance(formula, np.ndarray) or formula in parts:
            return
        if not isinstance(formula, Given):
            for operand in formula.kernels if isinstance(formula, Linear) else formula.operands:
                visit(operand)
        parts[formula] = None

    for each in formulas:
        visit(each)
    return list(parts)


@dataclass(frozen=True)
class PlainLstm:
    output: Given
    memory: Given
    gates: tuple[Linear, ...]  # input, forget, candidate, output: the order of BlockLSTMV2


def as_lstm(step_input: Given, updates: Mapping[Given, Formula]) -> PlainLstm | None:
    """Recognise the updates of an LSTM, or return None.

    Where c = sigmoid(f) * c + sigmoid(i) * tanh(g) and h = sigmoid(o) * tanh(c), with gates linear in x and h.
    """
    if len(updates) != 2:
        return None
    for output, memory in permutations(updates):
        for (exit_gate, squashed), (kept, added) in product(
            _operands(updates[output], "Mul"), _operands(updates[memory], "AddV2")
        ):
            for (forget_gate, old), (entry_gate, candidate) in product(_operands(kept, "Mul"), _operands(added, "Mul")):
                sums = map(_argument, (entry_gate, forget_gate, candidate, exit_gate), _LSTM_ACTIVATIONS)
                gates = tuple(
                    each for each in sums if isinstance(each, Linear) and {*each.kernels} == {step_input, output}
                )
                if len(set(gates)) == 4 and old is memory and _argument(squashed, "Tanh") is updates[memory]:
                    return PlainLstm(output, memory, gates)
    return None


def _operands(formula: object, op: str) -> list[tuple[object, ...]]:
    """Those of a commutative op in both orders. None for any other op."""
    return [formula.operands, formula.operands[::-1]] if isinstance(formula, Pointwise) and formula.op == op else []


def _argument(formula: object, op: str) -> object:
    return formula.operands[0] if isinstance(formula, Pointwise) and formula.op == op else None
