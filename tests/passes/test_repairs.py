"""Graphs as training left them: each is repaired, or refused with the lines that would fix it."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import yaml

from support import (
    FIXTURES,
    asked,
    fails,
    ops_in,
    picture,
    random,
    rows,
    save_checkpoint,
    save_frozen,
    save_model,
    served,
    signature_of,
    tf1_graph,
    v1,
    variable,
)
from tfserve_export import ExportError, InputError

X, W = random(7, 3), random(3, 2, seed=1)
Y = {"outputs": {"y": "y:0"}}


def with_suggested_lines(export, **recipe):
    """Export, paste the lines that the failure prints into the recipe, and export again."""
    with pytest.raises(ExportError) as failure:
        export(**recipe)
    suggested = yaml.safe_load(str(failure.value).partition("Put this into the recipe:")[2])["model"]
    return suggested, export(**recipe | {"model": recipe["model"] | suggested})


def test_unfed_switches_get_their_recipe_lines(export):
    model = {"inputs": {"x": "Placeholder:0"}, "outputs": {"logits": "dense/BiasAdd:0"}}
    suggested, result = with_suggested_lines(export, source=FIXTURES / "batch_norm/train", model=model)
    assert suggested == {"constants": {"Placeholder_2:0": False, "Placeholder_3:0": 1.0}}
    assert not {"RandomUniform", "Switch", "AssignSub"} & set(ops_in(result.path))


def test_an_unfed_input_gets_its_recipe_line(export):
    source = save_frozen(lambda: tf.add(rows(), rows(name="other"), "y"))
    suggested, _ = with_suggested_lines(export, source=source, model=Y | {"inputs": {"x": "x"}})
    assert suggested == {"inputs": {"x": "x:0", "other": "other:0"}}


@pytest.mark.parametrize(
    "noisy",
    [
        lambda x: tf.nn.dropout(x, 0.25),
        lambda x: v1.nn.dropout(x, v1.placeholder_with_default(0.5, [])),
        lambda x: x / (keep := tf.constant(0.5)) * tf.floor(keep + tf.random.uniform(tf.shape(x))),
        lambda x: tf.cond(v1.placeholder_with_default(True, []), lambda: tf.nn.dropout(x, 0.5), lambda: x),
        lambda x: tf.cond(v1.placeholder(tf.bool), lambda: x, lambda: tf.nn.dropout(x, 0.5)),
        lambda x: x + tf.random.normal(tf.shape(x)),
    ],
    ids=["baked rate", "default keep_prob", "old dropout", "default switch", "inverted switch", "noise"],
)
def test_randomness_gets_the_lines_that_turn_it_off(export, noisy):
    source = save_frozen(lambda: tf.matmul(noisy(rows()), W, name="y"))
    _, result = with_suggested_lines(export, source=source, model=Y | {"inputs": {"x": "x"}})
    np.testing.assert_allclose(served(result.path, x=X)["y"], X @ W, atol=1e-6)


def test_a_switch_in_a_signature_is_bound(export):
    def build():
        x, keep = rows(), v1.placeholder(tf.float32)
        return {"x": x, "keep_prob": keep}, {"y": v1.nn.dropout(x, keep)}

    np.testing.assert_allclose(served(export(source=save_model(build)).path, x=X)["y"], X)


def test_dropout_inside_a_loop_and_a_functional_conditional(export):
    with tf.Graph().as_default() as graph:
        x, training = rows(), v1.placeholder(tf.bool, [], "training")
        tf.identity(tf.cond(training, lambda: tf.nn.dropout(x, 0.5), lambda: x * 8), "y")
    Path("functional.pb").write_bytes(graph.as_graph_def().SerializeToString())

    def build():
        keep = v1.placeholder(tf.float32, [], "keep")
        tf.identity(
            tf.while_loop(lambda i, _: i < 3, lambda i, x: (i + 1, v1.nn.dropout(x, keep) * 2), (0, rows()))[1], "y"
        )

    for source in (Path("functional.pb"), save_frozen(build)):
        _, result = with_suggested_lines(export, source=source, model=Y | {"inputs": {"x": "x"}})
        np.testing.assert_allclose(served(result.path, x=X)["y"], X * 8)


def test_updates_are_dropped(export):
    with tf1_graph() as session:
        x, mean = rows(), variable("moving_mean", np.ones(3, "float32"), trainable=False)
        with tf.control_dependencies([v1.assign_sub(mean, tf.reduce_mean(x, 0)), v1.summary.histogram("x", x)]):
            tf.matmul(x, variable("w", W), name="y")
        source = save_checkpoint(session)
    result = export(source=source, model=Y)
    np.testing.assert_allclose(served(result.path, x=X)["y"], X @ W, atol=1e-6)
    assert "Dropped 1 variable update" in " ".join(result.repairs)


@pytest.mark.parametrize("use_resource", [False, True])
def test_a_model_that_counts_its_calls_is_a_question(export, use_resource):
    with tf1_graph() as session:
        tf.add(rows(), v1.assign_add(variable("calls", 0.0, use_resource=use_resource), 1, name="count"), "y")
        source = save_checkpoint(session)
    assert list(asked(export, source=source, model=Y)) == ["model.state"]


def fixed(*shape, dtype=tf.float32):
    return v1.placeholder(dtype, shape, "x")


@pytest.mark.parametrize(
    ("build", "repair"),
    [
        (lambda: tf.reshape(fixed(1, 3), [1, 3]) @ W, "editing shapes"),
        (lambda: tf.reshape(fixed(4, 3), [4, -1]) @ W, "editing shapes"),
        (lambda: tf.reshape(rows(), [1, 3]) @ W, "editing shapes"),
        (lambda: tf.reshape(rows(), [16, 3]) @ W, "editing shapes"),
        (lambda: tf.squeeze(rows()[:, None] @ W), "editing shapes"),
        (lambda: rows()[:1] @ W, "once for each row"),
        (
            lambda: tf.reduce_sum(fixed(1, 3), 0, keepdims=True) @ W,
            "once for each row",
        ),  # an edit runs, but sums the rows
        (lambda: fixed(3, 3) @ W + tf.zeros([3, 2]), "multiples of 3 rows"),
        (lambda: tf.concat([rows(), tf.zeros([4, 1])], 1)[:, :3] @ W, "multiples of 4 rows"),  # as a zero state does
        (lambda: tf.linalg.matvec(W.T, fixed(3)), "was missing"),
    ],
)
def test_the_batch_axis_is_freed(export, build, repair):
    result = export(source=save_frozen(lambda: tf.identity(build(), "y")), model=Y)
    assert repair in " ".join(result.repairs)
    assert signature_of(result)[0] == {"x": ("float32", [None, 3])}
    for count in (1, 2, 7):
        np.testing.assert_allclose(served(result.path, x=X[:count])["y"], X[:count] @ W, atol=1e-6)


@pytest.mark.slow_except("rows_axis0-arguments0-editing shapes")
@pytest.mark.parametrize(
    ("rows_axis", "arguments", "repair"),
    [((1,), [], "editing shapes"), ((), [], "then together"), ((1,), ["optimize=float16"], "editing shapes")],
)
def test_a_model_for_one_row_runs_batches_in_the_frequency_domain(export, rows_axis, arguments, repair):
    kernel, maps = np.float32(np.float16(random(1, 7, 128, 128) / 30)), random(8, 17, 17, 128, seed=1)

    def build():
        tf.nn.conv2d(tf.reshape(fixed(*rows_axis, 17, 17, 128), [1, 17, 17, 128]), kernel, 1, "SAME", name="y")

    result = export(*arguments, source=save_frozen(build), model=Y)
    assert repair in " ".join(result.repairs)
    assert "Batches of 8 or more run 1 convolution in the frequency domain." in result.optimizations
    for count in (1, 8):
        expected = tf.nn.conv2d(maps[:count], kernel, 1, "SAME")
        np.testing.assert_allclose(served(result.path, x=maps[:count])["y"], expected, atol=2e-5)


def test_an_edit_that_mixes_rows_silently_loses_to_the_loop(export):
    source = save_frozen(lambda: tf.subtract(x := fixed(1, 3), tf.reduce_mean(x), "y"))
    np.testing.assert_allclose(served(export(source=source).path, x=X)["y"], X - X.mean(1, keepdims=True), atol=1e-6)


def test_rows_are_kept_apart_where_only_large_values_would_mix_them(export):
    source = save_frozen(lambda: tf.divide(x := fixed(1, 3), tf.maximum(tf.reduce_max(x), 300), "y"))
    reply = served(export(source=source, model=Y).path, x=[[600, 0, 0], [150, 0, 0]])
    np.testing.assert_allclose(reply["y"][:, 0], [1, 0.5])


def test_a_batch_size_baked_into_a_transposed_convolution(export):
    kernel, images = random(2, 2, 1, 3), random(5, 4, 4, 3, seed=1)
    source = save_frozen(lambda: tf.nn.conv2d_transpose(fixed(None, 4, 4, 3), kernel, [16, 8, 8, 1], 2, name="y"))
    expected = tf.nn.conv2d_transpose(images, kernel, [5, 8, 8, 1], 2)
    np.testing.assert_allclose(served(export(source=source, model=Y).path, x=images)["y"], expected, atol=1e-5)


def pooled(x):
    return tf.nn.max_pool2d(x, 2, 2, "VALID")


@pytest.mark.parametrize(
    ("declared", "real", "build"),
    [
        ((None, None, None, 1), (6, 10, 1), lambda x: tf.reshape(pooled(x), [-1, 15])),
        ((None, None, None, 1), (6, 6, 1), lambda x: tf.reshape(pooled(x), [tf.shape(x)[0], -1]) @ random(9, 2)),
        ((None, None, 2), (8, 2), lambda x: tf.reshape(x, [-1, 16])),  # 32 steps would run too, as four rows
        (None, (5, 3), lambda x: tf.concat([tf.unstack(x, 5, 1)[4], x[:, 0, :1] * 0], 1) @ random(4, 4)),
    ],
    ids=["oblong image", "dynamic flatten", "steps", "unrolled cell"],
)
def test_sizes_that_are_declared_free_but_are_not(export, declared, real, build):
    x = random(3, *real)
    source = save_frozen(lambda: tf.identity(build(v1.placeholder(tf.float32, declared, "x")), "y"))
    np.testing.assert_allclose(served(export(source=source, model=Y).path, x=x)["y"], build(tf.constant(x)), atol=1e-5)


def test_an_integer_input_may_be_a_length(export):
    source = save_frozen(lambda: tf.gather(rows(), v1.placeholder(tf.int32, [None], "n") - 1, batch_dims=1, name="y"))
    np.testing.assert_allclose(served(export(source=source).path, x=X[:2], n=[3, 1])["y"], [X[0, 2], X[1, 0]])


def test_an_output_of_varying_length_is_padded(export):
    source = save_frozen(lambda: tf.boolean_mask(x := fixed(1, 3), x[0] > 0.4, axis=1, name="y"))
    reply = served(
        export(source=source, model={"outputs": {"y": "y/GatherV2"}}).path, x=[[1, 0, 2], [0, 0, 0], [0, 3, 0]]
    )
    assert (reply["y"].tolist(), reply["y_lengths"].tolist()) == ([[1, 2], [0, 0], [3, 0]], [2, 0, 1])


def test_channels_first_ops_run_on_any_cpu(export):
    kernel, images = random(3, 2, 3, 4), random(2, 3, 8, 6, seed=1)

    def network(x, layout):
        x = tf.nn.max_pool2d(tf.nn.conv2d(x, kernel, [1, 2], "SAME", layout), [2, 1], [2, 1], "VALID", layout)
        sizes = [tf.shape(x)[0], 3, 8, 3] if layout == "NCHW" else [2, 8, 3, 3]
        return tf.nn.conv2d_transpose(x, kernel, sizes, [2, 1], "SAME", layout, name="y")

    result = export(source=save_frozen(lambda: network(fixed(None, 3, 8, 6), "NCHW")), model=Y)
    expected = tf.transpose(network(images.transpose(0, 2, 3, 1), "NHWC"), [0, 3, 1, 2])
    np.testing.assert_allclose(served(result.path, x=images)["y"], expected, atol=1e-4)
    assert b"NCHW" not in (result.path / "saved_model.pb").read_bytes()


@pytest.mark.parametrize("is_training", [False, True])
def test_a_switch_that_is_a_variable(export, is_training):
    with tf1_graph() as session:
        x = rows()
        tf.identity(tf.cond(variable("mode", is_training), lambda: tf.nn.dropout(x, 0.5), lambda: x * 2), "y")
        recipe = {"source": save_checkpoint(session), "model": Y}
    result = with_suggested_lines(export, **recipe)[1] if is_training else export(**recipe)
    np.testing.assert_allclose(served(result.path, x=X)["y"], X * 2)


def test_one_dropout_mask_for_all_steps(export):
    def build():
        keep, noise = v1.placeholder(tf.float32, [], "keep"), tf.random.uniform([1, 3])
        _, last = tf.while_loop(lambda i, _: i < 3, lambda i, x: (i + 1, 2 * x * tf.floor(keep + noise)), (0, rows()))
        tf.identity(last, "y")

    result = export(source=save_frozen(build), model=Y | {"constants": {"keep:0": 1.0}})
    np.testing.assert_allclose(served(result.path, x=X)["y"], X * 8)


@pytest.mark.parametrize("count", [None, 4])
def test_rows_that_affect_each_other_are_refused(export, count):
    source = save_frozen(lambda: tf.subtract(x := fixed(count, 3), tf.reduce_mean(x, 0) / 2, "y"))
    with fails("rows.mixed"):
        export(source=source)
    assert not list(Path().glob("exports/*/*"))


def test_model_batch_loop_serves_such_a_model_row_by_row(export):
    source = save_frozen(lambda: tf.subtract(x := rows(), tf.reduce_mean(x), "y"))
    np.testing.assert_allclose(
        served(export("model.batch=loop", source=source).path, x=X)["y"], X - X.mean(1, keepdims=True), atol=1e-6
    )


def test_a_scalar_beside_a_batch_becomes_one_for_each_row(export):
    source = save_frozen(lambda: tf.multiply(rows(), v1.placeholder(tf.float32, [], "gain"), "y"))
    np.testing.assert_allclose(
        served(export(source=source).path, x=X, gain=np.arange(7))["y"], X * np.arange(7)[:, None], atol=1e-6
    )


def test_an_image_input_without_a_batch_axis(export):
    def build():
        image = tf.expand_dims(tf.cast(fixed(None, None, 3, dtype=tf.uint8), tf.float32), 0)
        tf.matmul(tf.reduce_mean(image, [1, 2]), W, name="y")

    images = np.uint8([picture(5, 6, seed) for seed in range(2)])
    np.testing.assert_allclose(
        served(export(source=save_frozen(build)).path, x=images)["y"], images.mean((1, 2)) @ W, rtol=1e-5
    )


def test_retired_ops(export):
    source = save_frozen(lambda: tf.math.top_k(tf.math.reciprocal(rows()), 2, name="y"))
    graph = v1.GraphDef.FromString(source.read_bytes())
    graph.versions.producer = 5
    for node in graph.node:
        if node.op == "TopKV2":
            node.op, node.attr["k"].i = "TopK", 2
            del node.input[1], node.attr["Tk"], node.attr["index_type"]
    source.write_bytes(graph.SerializeToString())
    result = export(source=source, model=Y)
    assert "TopK" not in ops_in(result.path)
    np.testing.assert_allclose(served(result.path, x=[[1, 2, 4]])["y"], [[1, 0.5]])


def test_python_is_refused_by_node_name_and_never_run(export):
    calls = []
    source = save_frozen(lambda: tf.identity(v1.py_func(calls.append, [rows()], tf.float32, name="my_op"), "y"))
    with fails("ops.python", r"my_op \(PyFunc\)"):
        export(source=source)
    assert not calls


def test_an_unknown_op_is_refused_by_node_name_and_can_be_cut_off(export):
    source = save_frozen(lambda: tf.matmul(tf.abs(rows(), "custom"), W, name="y"))
    source.write_bytes(source.read_bytes().replace(b"Abs", b"Foo"))
    with fails("ops.unknown", r"custom \(Foo\)"):
        export(source=source, model=Y)
    result = export(source=source, model=Y | {"inputs": {"x": "custom"}})
    np.testing.assert_allclose(served(result.path, x=X)["y"], X @ W, atol=1e-6)


def test_a_queue_is_refused_instead_of_waited_for(export):
    source = save_frozen(lambda: tf.add(rows(), v1.FIFOQueue(1, tf.float32, [[3]]).dequeue("take"), "y"))
    with fails("ops.input-pipeline", "take"):
        export(source=source, model=Y | {"inputs": {"x": "x"}})


def test_a_graph_never_writes_or_reads_other_files(export):
    Path("private").mkdir()
    Path("private/secret.txt").write_text("1")

    def writes():
        x = rows()
        with tf.control_dependencies([tf.io.write_file(str(Path("written").absolute()), "text")]):
            tf.identity(x, "y")

    with fails("ops.reaches-outside", "WriteFile"):
        export(source=save_frozen(writes), model=Y)
    assert not Path("written").exists()
    reads = save_frozen(
        lambda: tf.add(rows(), tf.strings.to_number(tf.io.read_file(str(Path("private/secret.txt").absolute()))), "y")
    )
    with pytest.raises(InputError, match=r"secret\.txt, which is not among the model's own"):
        export(source=reads, model=Y)
    with fails("ops.reaches-outside", "ReadFile"):
        export(source=save_frozen(lambda: tf.io.read_file(fixed(dtype=tf.string), "y")), model=Y)
