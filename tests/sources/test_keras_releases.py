"""Files of earlier Keras releases, against the answers that the same release gave. See fixtures/keras/README.md."""

import numpy as np
import pytest

from support import FIXTURES, served
from tfserve_export import InputError

pytestmark = pytest.mark.slow

FILES = FIXTURES / "keras"


def assert_answers(result, golden_file):
    golden = np.load(golden_file)
    signature = result.signatures["serving_default"]
    feeds = {}
    for key in (key for key in golden if key.startswith("in")):
        feeds[input_for(golden[key], signature["inputs"], feeds)] = golden[key]
    reply = served(result.path, **feeds)
    names = golden["names"] if len(reply) > 1 else reply
    assert len(names) == sum(key.startswith("out") for key in golden)
    for index, name in enumerate(names):
        np.testing.assert_allclose(reply[name], golden[f"out{index}"], atol=1e-4, err_msg=name)


def input_for(value, inputs, taken):
    """Inputs of one shape were saved in the order of their names."""
    return min(name for name, port in inputs.items() if port["shape"][1:] == [*value.shape[1:]] and name not in taken)


@pytest.mark.parametrize(
    "file",
    [
        *("1.2.2.h5", "1.2.2_theano.h5", "sequential_merge.json", "2.2.4.h5", "cudnn.h5", "2.8.h5"),
        *("3.0.5.keras", "3.0.5_augmented.keras", "3.4.1.h5", "sequential_text.keras", "3.8.0.keras"),
        *("2.13.1.keras", "2.14.0.keras", "3.3.3_random_crop.keras", "3.6.0_random_crop.keras"),
    ],
)
def test_the_export_answers_as_the_release_did(export, file):
    assert_answers(export(source=FILES / file), (FILES / file).with_suffix(".npz"))


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("batch_norm_mode_2.h5", r"batchnormalization_1 \(BatchNormalization\) cannot be reproduced: with mode=2"),
        ("merge_function.h5", r"merge_1 \(Merge\) cannot be reproduced: its mode is a Python function"),
        ("dot_image.h5", r"dot_1 \(Dot\) cannot be reproduced"),
        ("conv_2d_first.keras", r"conv2d \(Conv2D\) cannot be reproduced: .* its bias"),
    ],
)
def test_what_cannot_be_reproduced_is_refused_by_name(export, file, words):
    with pytest.raises(InputError, match=words):
        export(source=FILES / file)
