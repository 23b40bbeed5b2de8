"""The screen of XlaCallModule, on modules written by hand. None of them is run."""

import numpy as np
import pytest
from tensorflow.compiler.mlir.stablehlo import stablehlo
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from support import FIXTURES
from tfserve_export.artefacts.savedmodel.read import read_saved_model
from tfserve_export.graph.graph import Graph
from tfserve_export.graph.screen import refusals

X = "tensor<2xf32>"
TOKEN = "%t = stablehlo.create_token : !stablehlo.token\n"
HOST = "channel_handle = #stablehlo.channel_handle<handle = 1, type = {}>, is_host_transfer = true"
CALLBACK = f"%r = stablehlo.custom_call @xla_ffi_python_cpu_callback(%x) : ({X}) -> {X}"
DECOY = r"call_target_name = #vhlo.string_v1<\22Sharding\22>"
IMPURE = {
    "xla_ffi_python_cpu_callback": CALLBACK,
    "mhlo.infeed": f"%r = stablehlo.custom_call @mhlo.infeed(%x) : ({X}) -> {X}",
    "hidden": f'%r = stablehlo.custom_call @hidden(%x) {{backend_config = "{DECOY}\\0A"}} : ({X}) -> {X}',
    "infeed": TOKEN + f'%r:2 = "stablehlo.infeed"(%t) : (!stablehlo.token) -> ({X}, !stablehlo.token)',
    "outfeed": TOKEN + f'%r = "stablehlo.outfeed"(%x, %t) : ({X}, !stablehlo.token) -> !stablehlo.token',
    "send": TOKEN + f'%r = "stablehlo.send"(%x, %t) {{{HOST.format(2)}}} : ({X}, !stablehlo.token) -> !stablehlo.token',
    "recv": TOKEN + f'%r:2 = "stablehlo.recv"(%t) {{{HOST.format(3)}}} : (!stablehlo.token) -> ({X}, !stablehlo.token)',
    "replica_id": "%r = stablehlo.replica_id : tensor<ui32>",
}


def function(body="", name="main"):
    return f"func.func @{name}(%x: {X}) -> {X} {{\n{body}\nreturn %x : {X}\n}}\n"


def portable(text):
    return stablehlo.serialize_portable_artifact_str(text, stablehlo.get_current_version())


def call(module, version=9, platforms=(b"CPU",), disabled_checks=()):
    attrs = {"module": {"s": module}, "version": {"i": version}}
    attrs |= {"platforms": {"list": {"s": platforms}}, "disabled_checks": {"list": {"s": disabled_checks}}}
    return NodeDef(name="call", op="XlaCallModule", attr=attrs)


def refusal(node, **functions):
    found = refusals(Graph({node.name: node}, functions), [node.name])
    return (found[0].code, found[0].message) if found else None


def test_a_pure_module_passes():
    assert refusal(call(portable(function()))) is None


@pytest.mark.slow_except("hidden")
@pytest.mark.parametrize("name", IMPURE)
def test_what_does_more_than_compute_is_refused_by_name(name):
    code, message = refusal(call(portable(function(IMPURE[name]))))
    assert (code, name in message) == ("ops.module-calls-out", True)


BRANCH = f'%i = stablehlo.constant dense<0> : tensor<i32>\n%c = "stablehlo.case"(%i) ({{\n{CALLBACK}\n'
PLACES = {
    "another function": function() + function(CALLBACK, "helper"),
    "an inner module": function() + f"module @inner {{ {function(CALLBACK)} }}",
    "a branch": function(BRANCH + f"stablehlo.return %r : {X} }}) : (tensor<i32>) -> {X}"),
}


@pytest.mark.slow
@pytest.mark.parametrize("place", PLACES)
def test_a_callback_is_found_wherever_it_is(place):
    assert "python_cpu_callback" in refusal(call(portable(f"module {{ {PLACES[place]} }}")))[1]


@pytest.mark.slow
def test_a_module_that_is_not_portable_is_refused():
    assert refusal(call(function(CALLBACK).encode()))[0] == "ops.module-calls-out"


def test_a_module_is_screened_inside_a_function_of_the_graph():
    body = FunctionDef(signature={"name": "body"}, node_def=[call(portable(function(CALLBACK)))])
    caller = NodeDef(name="loop", op="While", attr={"body": {"func": {"name": "body"}}})
    assert refusal(caller, body=body)[0] == "ops.module-calls-out"


def test_a_function_list_is_refused_even_if_the_module_seems_not_to_use_it():
    node = call(portable(function()))
    node.attr["function_list"].list.func.add(name="anything")
    assert "the function anything" in refusal(node)[1]


@pytest.mark.parametrize("op", ["XlaCustomCall", "XlaCustomCallV2", "XlaHostCompute", "XlaSendToHost", "XlaRecv"])
def test_the_same_calls_are_refused_as_ops_of_the_graph(op):
    assert refusal(NodeDef(name="call", op=op))


@pytest.mark.slow
def test_what_cannot_be_read_is_refused():
    whole = portable(function())
    for module in (whole[: len(whole) // 2], whole[:30], np.random.default_rng(0).bytes(200)):
        assert refusal(call(module))[0] == "ops.module-unreadable"
    assert "is StableHLO 9.1" in refusal(call(b"ML\xefR\rStableHLO_v9.1.0\x00"))[1]
    for version in (3, 99):
        assert f"version {version} of the op" in refusal(call(whole, version))[1]


@pytest.mark.slow
def test_damage_that_crashes_the_parser_is_refused():
    saved = read_saved_model(FIXTURES / "jax/free_batch")
    module = bytearray(saved.graph.of_type("XlaCallModule")[0].attr["module"].s)
    module[371] = 17  # "LLVM ERROR: unsupported floating-point type"
    assert refusal(call(bytes(module)))[0] == "ops.module-unreadable"


def test_the_platform_counts_unless_the_module_waives_it():
    module = portable(function())
    assert refusal(call(module, platforms=[b"CUDA"]))[0] == "ops.module-platform"
    assert refusal(call(module, platforms=[b"CUDA"], disabled_checks=[b"platform"])) is None
