"""The driver of rules copies, counts, reports, and says why it left a match alone."""

import logging

import pytest
import tensorflow as tf

from support import v1
from tfserve_export.graph.build import capture, flat_graph
from tfserve_export.graph.network import Network
from tfserve_export.passes.manager import Pass
from tfserve_export.passes.rule import LeftAlone, Rule


class DropSecondRelu(Rule[None]):
    name = "drop a second ReLU"

    def pattern(self):
        return self.network.of_type("Relu")

    def check(self, node):
        if self.view.unedited[node.input[0]].op != "Relu":
            raise LeftAlone("no ReLU comes before it")

    def rewrite(self, node, plan):
        self.network.put_identity(node.name, node.input[0])

    def report(self, plans):
        return f"Dropped {len(plans)}."


def relus(count, dtype=tf.float32):
    with flat_graph():
        x = y = v1.placeholder(dtype, (None, 2))
        for number in range(count):
            y = tf.nn.relu(y, name=f"relu{number}")
        return capture({"x": x}, {"y": y}, Network())


def test_a_rule_rewrites_a_copy_and_reports_once():
    network = relus(3)
    result = Pass.of(DropSecondRelu)(network)
    assert (len(result.of_type("Relu")), result.optimizations, result.repairs) == (1, ["Dropped 2."], [])
    assert (len(network.of_type("Relu")), network.optimizations) == (3, [])


@pytest.mark.parametrize(
    ("count", "dtype", "line"),
    [
        (1, tf.float32, "drop a second ReLU: left relu0 alone, as no ReLU comes before it"),
        (2, tf.float64, "left relu0, relu1 alone, as it is under control flow, or is not on float32"),
    ],
)
def test_the_log_says_why_a_match_was_left_alone(caplog, count, dtype, line):
    network = relus(count, dtype)
    with caplog.at_level(logging.INFO, "tfserve_export"):
        result = DropSecondRelu.apply(network)
    assert result.computes_as(network)
    assert result.optimizations == []
    assert line in caplog.text
