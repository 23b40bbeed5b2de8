"""output=tagging, on a model whose tag for each token is known."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from support import fails, save_model, served, signature_of, v1
from support.tokenisers import Encoder, saved, trained
from tfserve_export import InputError
from tfserve_export.signature.tokenisers.hugging_face import HuggingFace

TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
# Each token's tag, and the probability of that. The tags of later pieces of a word must not count.
TOKENS = {
    **dict.fromkeys(["[PAD]", "[CLS]", "[SEP]"], ("B-LOC", 0.9)),
    **dict.fromkeys(["[UNK]", "in", ",", "##ich"], ("O", 0.9)),
    "ada": ("B-PER", 0.9),
    "love": ("I-PER", 0.7),
    "##lace": ("B-LOC", 0.99),
    "zur": ("B-LOC", 0.6),
    "york": ("I-LOC", 0.8),
}
TAGGER = ["input=text", "input.tokenizer=vocab.txt", "input.max_tokens=16", "input.lowercase=true", "output=tagging"]
LABELS = f"labels.names=[{','.join(TAGS)}]"
ENTITIES = {
    "😀 Ada  Lovelace in Zürich, York": [("PER", 2, 15, 0.8), ("LOC", 19, 25, 0.6), ("LOC", 27, 31, 0.8)],
    "": [],
    "york ada ada york": [("LOC", 0, 4, 0.8), ("PER", 5, 8, 0.9), ("PER", 9, 12, 0.9), ("LOC", 13, 17, 0.8)],
    "york": [("LOC", 0, 4, 0.8)],
    "in": [],
}


@pytest.fixture
def tagger(in_empty_folder):
    Path("vocab.txt").write_text("\n".join(TOKENS))
    table = np.log([[sure if each == tag else (1 - sure) / 4 for each in TAGS] for tag, sure in TOKENS.values()])

    def build():
        ids = v1.placeholder(tf.int32, [None, None])
        return {"input_ids": ids}, {"logits": tf.gather(table.astype("float32") + 2, ids)}

    return [f"source={save_model(build)}", *TAGGER, "output.given=logits"]


def entities(reply, row):
    found = zip(*(reply[alias][row] for alias in ("classes", "starts", "ends", "scores")), strict=True)
    return [(name.decode(), start, end, round(float(score), 4)) for name, start, end, score in found][
        : reply["count"][row]
    ]


def test_words_take_the_tag_of_their_first_token_and_join_into_entities(export, tagger):
    result = export(*tagger, LABELS, "target.version=2.15")
    places = ("int32", [None, 16])
    assert signature_of(result)[1] == {
        "classes": ("string", [None, 16]),
        "scores": ("float32", [None, 16]),
        "starts": places,
        "ends": places,
        "count": ("int32", [None]),
    }
    reply = served(result.path, text=list(ENTITIES))
    assert [entities(reply, row) for row in range(len(ENTITIES))] == list(ENTITIES.values())


def test_a_folder_from_save_pretrained_needs_no_other_key(export, tagger):
    Path("ner/saved_model").mkdir(parents=True)
    Path(tagger[0].removeprefix("source=")).rename("ner/saved_model/1")
    Path("vocab.txt").rename("ner/vocab.txt")
    Path("ner/tokenizer_config.json").write_text(json.dumps({"do_lower_case": True, "model_max_length": 16}))
    Path("ner/config.json").write_text(json.dumps({"id2label": dict(enumerate(TAGS))}))
    Path("ner/tf_model.h5").write_bytes(b"")
    reply = served(export("+recipe=tagger", "source=ner", "output.given=logits").path, text=list(ENTITIES))
    assert [entities(reply, row) for row in range(len(ENTITIES))] == list(ENTITIES.values())


def test_labelled_samples_are_scored_by_whole_entities(export, tagger):
    labelled = {
        "Ada Lovelace in York": [{"class": "PER", "start": 0, "end": 12}, {"class": "LOC", "start": 16, "end": 19}],
        "in": [],
        "ada ada ada": [{"class": "PER", "start": 0, "end": 3}],
    }
    Path("samples.jsonl").write_text(
        "\n".join(json.dumps({"text": text, "label": own}) for text, own in labelled.items())
    )
    result = export(*tagger, LABELS, "output.k=2", "verify.samples=samples.jsonl")
    assert [result.metrics[name] for name in ("f1", "precision", "recall")] == pytest.approx([4 / 7, 2 / 4, 2 / 3])


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        ([], "needs the model's 5 tags"),
        (["labels.names=[O,B-PER,E-PER,S-PER,I-PER]"], "E-PER"),
        ([LABELS, "input.pair=true"], "neither input.pair"),
    ],
)
def test_what_cannot_be_tagged_is_refused(export, tagger, arguments, why):
    with pytest.raises(InputError, match=why):
        export(*tagger, *arguments)


@pytest.mark.slow_except("BPE")
@pytest.mark.parametrize("kind", ["BPE", "Unigram"])
def test_wrong_words_are_caught(export, in_empty_folder, monkeypatch, kind):
    source = Encoder(saved(trained(kind)).get_vocab_size(), len(TAGS)).source(pools=False)
    arguments = [source, "input=text", "input.tokenizer=tokenizer.json", "output=tagging", LABELS]
    export(*arguments)
    monkeypatch.setattr(HuggingFace, "_roles", lambda self, ids, *_: tf.ones_like(ids))
    with fails("parity.differs", "serving_default"):
        export(*arguments, "name=wrong")
