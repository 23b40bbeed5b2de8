"""input=text and output=embedding, against Hugging Face's tokeniser and Keras."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import BertWordPieceTokenizer

from support import asked, codes, fails, random, said, save_model, served, signature_of, v1
from tfserve_export import InputError
from tfserve_export.config.inputs import TextSettings
from tfserve_export.data.vocabulary import read_vocabulary
from tfserve_export.signature.tokenisers.settings import FRAMINGS, TokeniserSettings, tokeniser_settings
from tfserve_export.signature.tokenisers.wordpiece import WordPiece

LETTERS = [*"abcdefghijklmnopqrstuvwxyzßéA東京ᄒ", *"ΟΔΣΩΣ".lower(), "\N{HANGUL JUNGSEONG A}"]
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "the", "cat", "un", "##able", "creme", "The", *"!,.'$¿"]
VOCABULARY += [*LETTERS, *(f"##{each}" for each in LETTERS)]
TEXTS = [
    "The cat, unable!",
    "",
    "Crème STRAßE ΟΔΟΣ 하",
    "東京a\N{THUMBS UP SIGN} ¿x\x00y\u200b\u3000z",
    "the " * 40,
    "a" * 101,
]
TEXT = ["input=text", "input.vocab=vocab.txt", "input.lowercase=true", "input.max_tokens=16"]
TABLE = random(len(VOCABULARY), 4)


@pytest.fixture(autouse=True)
def vocabulary_file(in_empty_folder):
    Path("vocab.txt").write_text("\n".join(VOCABULARY) + "\n", encoding="utf-8")


def their_ids(text, lowercase=True, max_tokens=16):
    tokeniser = BertWordPieceTokenizer({token: index for index, token in enumerate(VOCABULARY)}, lowercase=lowercase)
    tokeniser.enable_truncation(max_tokens)
    return tokeniser.encode(text).ids


def encoder(names=("token_ids", "padding_mask", "segment_ids"), length=None, masks=True):
    """Each token's vector, plus the mean of those of its row."""

    def build():
        ids, mask, segments = inputs = [v1.placeholder(tf.int32, [None, length]) for _ in names]
        x = tf.gather(TABLE, ids) + tf.cast(segments, tf.float32)[..., None]
        weights = tf.cast(mask if masks else 1 + 0 * mask, tf.float32)[..., None]
        mean = tf.reduce_sum(x * weights, 1, True) / tf.reduce_sum(weights, 1, True)
        return dict(zip(names, inputs, strict=True)), {"states": x + mean}

    return f"source={save_model(build)}"


def states(text):
    x = TABLE[their_ids(text)]
    return x + x.mean(0)


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


@pytest.mark.slow_except("True")
@pytest.mark.parametrize("lowercase", [True, False])
def test_the_ids_are_those_of_hugging_face(lowercase):
    ours = WordPiece(VOCABULARY, TokeniserSettings(lowercase, lowercase, FRAMINGS["bert"], "[PAD]", "[UNK]", None), 16)
    tokenize = tf.function(ours.tokenize, input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    letters = st.one_of(st.sampled_from([*LETTERS, *" \t\u0301ΣÉİ!\ufffd\u00ad"]), st.characters(max_codepoint=0x52F))

    @settings(max_examples=100)
    @given(st.lists(st.text(letters, max_size=20), min_size=1, max_size=3))
    def agree(texts):
        expected = [their_ids(text, lowercase) for text in texts]
        assert tokenize(texts).to_list() == expected
        assert [ours.expected_ids(text.encode()) for text in texts] == expected

    agree()
    assert tokenize(TEXTS).to_list() == [their_ids(text, lowercase) for text in TEXTS]


@pytest.mark.parametrize(
    ("names", "length", "pool"),
    [
        (("token_ids", "padding_mask", "segment_ids"), None, "mean"),
        (("input_ids", "attention_mask", "token_type_ids"), 20, "mean"),
        (("input_word_ids", "input_mask", "input_type_ids"), None, "first"),
    ],
)
def test_embeddings_of_mixed_lengths(export, names, length, pool):
    result = export(encoder(names, length), *TEXT, "output=embedding", f"output.pool={pool}", "target.version=2.15")
    assert signature_of(result) == [{"text": ("string", [None])}, {"embedding": ("float32", [None, 4])}]
    expected = [unit(states(text).mean(0) if pool == "mean" else states(text)[0]) for text in TEXTS]
    np.testing.assert_allclose(served(result.path, text=TEXTS)["embedding"], expected, atol=1e-6)
    paddings = [each.message for each in result.checks if each.code == "padding"]
    assert any("16 tokens" in each for each in paddings) == (length is None)
    assert not codes(result.checks, "warning")


def test_a_tagger_gets_zeros_for_padding_and_its_lengths(export):
    reply = served(export(encoder(), *TEXT).path, text=TEXTS)
    for text, found, length in zip(TEXTS, reply["states"], reply["states_lengths"], strict=True):
        np.testing.assert_allclose(found[:length], states(text), atol=1e-6)
        assert not found[length:].any()


def test_a_model_that_padding_changes_is_refused_unless_it_is_always_padded(export):
    arguments = [encoder(masks=False), *TEXT, "output=embedding", "output.pool=first"]
    with fails("padding.changes-answer", "input.pad=max_tokens"):
        export(*arguments)
    x = TABLE[their_ids("cat") + [0] * 13]
    reply = served(export(*arguments, "input.pad=max_tokens").path, text=["cat"])
    np.testing.assert_allclose(reply["embedding"], [unit(x[0] + x.mean(0))], atol=1e-6)


def test_a_keras_model_that_masks_zeros(export):
    layers = [keras.layers.Embedding(len(VOCABULARY), 4, mask_zero=True), keras.layers.GlobalAveragePooling1D(name="y")]
    model = keras.Sequential([keras.Input([None], dtype="int32"), *layers])
    model.save("m.keras")
    assert asked(export, "source=m.keras", *TEXT[:2]).keys() == {"input.lowercase"}
    result, texts = export("source=m.keras", *TEXT[:2], "input.lowercase=false"), [*TEXTS, "the " * 200 + "cat " * 999]
    expected = [model(np.array([their_ids(text, False, 9999)]))[0] for text in texts]
    np.testing.assert_allclose(served(result.path, text=texts)["y"], expected, atol=1e-6)
    with pytest.raises(tf.errors.InvalidArgumentError, match="more than 8192 tokens"):
        served(result.path, text=["cat " * 9000])


def test_attention_without_a_limit_is_asked_where_to_cut(export):
    x = keras.layers.Embedding(len(VOCABULARY), 4, mask_zero=True)(ids := keras.Input([None], dtype="int32"))
    keras.Model(ids, keras.layers.MultiHeadAttention(1, 4)(x, x)[:, 0]).save("m.keras")
    assert asked(export, "source=m.keras", *TEXT[:3]).keys() == {"input.max_tokens"}


def test_the_mean_follows_a_mask_that_the_client_sends(export):
    path = export(encoder(), "output=embedding", "output.pool=mean").path
    reply = served(path, token_ids=[[2, 5, 3, 9]], padding_mask=[[1, 1, 1, 0]], segment_ids=[[0] * 4])
    np.testing.assert_allclose(reply["embedding"], [unit(states("cat").mean(0))], atol=1e-6)


def test_bad_and_huge_requests(export):
    source = encoder()
    assert "output.pool" in asked(export, source, *TEXT, "output=embedding")
    path = export(source, *TEXT, "output=embedding", "output.pool=mean").path
    with pytest.raises(tf.errors.InvalidArgumentError, match="not valid UTF-8"):
        served(path, text=[b"caf\xe9"])
    reply = served(path, text=["the " * 250_000, "a" * 1_000_000])["embedding"]
    np.testing.assert_allclose(reply, [unit(states(text).mean(0)) for text in TEXTS[-2:]], atol=1e-6)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("\ufeff" + "\r\n".join(VOCABULARY) + "\r\n\r\n", None),
        ("\n".join([*VOCABULARY[:5], "", *VOCABULARY[5:]]), "line 6 .* is blank"),
        (json.dumps(VOCABULARY), r"has no \[PAD\], \[UNK\]"),
        ("\n".join([*VOCABULARY, "more"]), "but the model's embedding has"),
    ],
    ids=["as Windows saves it", "blank line", "JSON", "another model's"],
)
def test_vocabularies(export, text, problem):
    Path("vocab.txt").write_bytes(text.encode())
    if problem:
        with pytest.raises(InputError, match=problem):
            export(encoder(), *TEXT)
    else:
        np.testing.assert_allclose(
            served(export(encoder(), *TEXT).path, text=["cat"])["states"], [states("cat")], atol=1e-6
        )


def test_an_input_of_unknown_meaning_is_named(export):
    with pytest.raises(InputError, match="does not know what to put into attend"):
        export(encoder(("input_ids", "attend", "segment_ids")), *TEXT)


def test_embeddings_are_scored_by_their_neighbours(export):
    texts, labels = ["cat cat", "cat cat the", "x y z", "x y z z", "cat", "un"], np.array(list("aabbbc"))
    Path("samples.csv").write_text("text,label\n" + "".join(map("{},{}\n".format, texts, labels)))
    vectors = np.array([unit(states(text).mean(0)) for text in texts])
    nearest = (vectors @ vectors.T - 9 * np.eye(6)).argmax(1)
    arguments = [encoder(), *TEXT, "output=embedding", "output.pool=mean"]
    arguments += ["verify.samples=samples.csv", "verify.against_live=true"]
    export(*arguments)
    result = export(*arguments)
    assert result.metrics["neighbour_accuracy"] == pytest.approx((labels[nearest] == labels)[:5].mean())
    assert "version 1" in said(result.checks, "live")


def ids_model(positions=None):
    """It gives the sum of the ids, each weighted by its place, so any other tokens give another answer."""

    def build():
        ids = v1.placeholder(tf.int32, [None, None])
        places = tf.range(tf.shape(ids)[1])
        weights = tf.gather(random(positions, 1), places)[:, 0] if positions else tf.cast(places + 1, tf.float32)
        return {"ids": ids}, {"y": tf.reduce_sum(tf.cast(ids, tf.float32) * weights, 1)}

    return f"source={save_model(build)}"


def test_a_text_is_cut_at_the_models_own_limit(export):
    result = export(ids_model(positions=300), *TEXT[:3])
    wanted = np.array(their_ids("the " * 400, max_tokens=300)) @ random(300, 1)
    np.testing.assert_allclose(served(result.path, text=["the " * 400])["y"], wanted, rtol=1e-4)


@pytest.mark.parametrize(
    ("vocabulary", "files", "text", "tokens"),
    [
        ("<s> <pad> </s> <unk> [PAD] [UNK] [CLS] [SEP] a <mask>", {}, "A <mask> z", "<s> a <mask> [UNK] </s>"),
        ("[PAD] [UNK] [CLS] [SEP] [MASK] a [ ] sep", {}, "a[MASK] [SEP]", "[CLS] a [MASK] [ sep ] [SEP]"),
        ("[PAD] [UNK] [CLS] [SEP] für fur über", {}, "Für", "[CLS] für [SEP]"),
        ("[PAD] [UNK] [CLS] [SEP] Cat cat Dog", {}, "Cat", "[CLS] Cat [SEP]"),
        ("[PAD] [UNK] [CLS] [SEP] Cat cat Dog", {"do_lower_case": True}, "Cat", "[CLS] cat [SEP]"),
        ("[PAD] [UNK] [CLS] [SEP] a", {"model_max_length": 4}, "a a a a", "[CLS] a a [SEP]"),
    ],
    ids=["MPNet", "mask", "accents", "cased", "stated case", "stated length"],
)
def test_a_tokenisers_settings_come_from_its_files(vocabulary, files, text, tokens):
    Path("tokenizer_config.json").write_text(json.dumps(files))
    vocabulary = vocabulary.split()
    found, questions = tokeniser_settings(TextSettings(kind="text", vocab="vocab.txt"), vocabulary)
    ours = WordPiece(vocabulary, found, found.max_tokens or 16)
    assert not questions
    assert ours.tokenize(tf.constant([text])).to_list() == [ours.expected_ids(text.encode())]
    assert [vocabulary[index] for index in ours.expected_ids(text.encode())] == tokens.split()


def test_a_vocabulary_with_two_frames_is_asked_about(export):
    Path("vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[START]", "[END]", "a"]))
    arguments = [ids_model(), *TEXT]
    assert asked(export, *arguments)["input.framing"].readings.keys() == {"start_end", "none"}
    assert served(export(*arguments, "input.framing=start_end").path, text=["a"])["y"].tolist() == [2 + 4 * 2 + 3 * 3]


@pytest.mark.parametrize("length", [None, 16])
def test_a_mask_that_marks_the_padding(export, length):
    def build():
        ids, is_padding = (v1.placeholder(dtype, [None, length]) for dtype in (tf.int32, tf.bool))
        vectors = tf.where(is_padding[..., None], 0.0, tf.gather(TABLE, ids))
        return {"ids": ids, "padding_mask": is_padding}, {"y": tf.reduce_sum(vectors, 1)}

    reply = served(export(*TEXT, source=save_model(build)).path, text=TEXTS)
    np.testing.assert_allclose(reply["y"], [TABLE[their_ids(text)].sum(0) for text in TEXTS], atol=1e-5)


def test_the_vocabulary_of_a_text_vectorization_is_not_taken_for_berts():
    layer = keras.layers.TextVectorization()
    layer.adapt(["It's a film, really!"])
    Path("vocab.txt").write_text("\n".join(layer.get_vocabulary()))
    with pytest.raises(InputError, match=r"TextVectorization.* Save the layer in the model"):
        read_vocabulary(Path("vocab.txt"))


@pytest.mark.parametrize("special", [["[PAD]", "[UNK]"], ["<pad>", "<unk>", "<s>", "</s>"]])
def test_whole_words_alone_do_not_show_how_text_was_split(special):
    def questions(*tokens, **stated):
        return tokeniser_settings(TextSettings(vocab="vocab.txt", **stated), [*special, "its", "film", *tokens])[1]

    (question,) = questions()
    assert question.key == "input.framing" and "TextVectorization" in question.seen
    assert not questions(framing="none") and not questions("##s")


def test_text_without_a_tokeniser_says_when_none_is_needed():
    with pytest.raises(ValueError, match="Leave input=text out for a model that takes strings"):
        TextSettings()
