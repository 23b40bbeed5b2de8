"""Published tokenisers against `tokenizers`, and trained text models against their own pipelines."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from support import served
from support.texts import varied_texts
from support.tokenisers import in_the_graph, texts_that_differ
from tfserve_export.config.inputs import TextSettings
from tfserve_export.signature.tokenisers import tokeniser_for

MODELS = Path(os.environ.get("HUB_MODELS", "")).absolute()
TEXTS = 5000
pytestmark = pytest.mark.slow


def downloaded(model, name):
    """Into the working folder, away from the model's other files."""
    try:
        Path(name).write_bytes(Path(hf_hub_download(model, name)).read_bytes())
    except OSError as cause:
        pytest.skip(f"the model hub is out of reach: {cause}")
    return name


@pytest.mark.parametrize(
    "model",
    [
        "google-bert/bert-base-uncased",
        "google-bert/bert-base-multilingual-cased",
        "FacebookAI/roberta-base",
        "openai-community/gpt2",
        "FacebookAI/xlm-roberta-base",
        "sentence-transformers/all-mpnet-base-v2",
    ],
)
def test_ids_and_offsets(in_empty_folder, model):
    file = downloaded(model, "tokenizer.json")
    in_ids, in_offsets = texts_that_differ(
        tokeniser_for(TextSettings(tokenizer=file)), Tokenizer.from_file(file), TEXTS
    )
    print(model, "differs in ids on", len(in_ids), "and in offsets on", len(in_offsets))
    assert len(in_ids) + len(in_offsets) <= TEXTS / 1000, [*in_ids, *in_offsets]


def test_sentencepiece_differs_only_where_two_splits_tie(in_empty_folder):
    file, texts = downloaded("google-t5/t5-small", "spiece.model"), varied_texts(TEXTS)
    library = sentencepiece.SentencePieceProcessor(file)
    found, _ = in_the_graph(tokeniser_for(TextSettings(tokenizer=file, framing="none")), texts)
    differing = [(ours, theirs) for ours, theirs in zip(found, library.encode(texts), strict=True) if ours != theirs]
    print("t5-small differs on", len(differing))
    assert all(sorted(ours) == sorted(theirs) for ours, theirs in differing)
    assert len(differing) <= TEXTS / 200


def exported(export, recipe, name):
    if not (MODELS / name / "answers.json").is_file():
        pytest.skip("HUB_MODELS does not name a folder that benchmarks/make_text_models.py wrote from the model hub")
    recorded = json.loads((MODELS / name / "answers.json").read_text())
    return export(f"+recipe={recipe}", f"source={MODELS / name}").path, recorded


def test_sentiment(export):
    path, recorded = exported(export, "text_classifier", "sentiment")
    reply = served(path, text=recorded["texts"])
    assert [name.decode() for name in reply["classes"][:, 0]] == [each["label"] for each in recorded["answers"]]
    np.testing.assert_allclose(reply["scores"][:, 0], [each["score"] for each in recorded["answers"]], atol=1e-4)


def test_reranker(export):
    path, recorded = exported(export, "reranker", "reranker")
    reply = served(path, text=[recorded["query"]] * len(recorded["texts"]), text_pair=recorded["texts"])
    np.testing.assert_allclose(reply["logits"][:, 0], [each["score"] for each in recorded["answers"]], atol=1e-4)


def test_tagger(export):
    path, recorded = exported(export, "tagger", "tagger")
    reply = served(path, text=recorded["texts"])
    assert reply["count"].tolist() == [len(each) for each in recorded["answers"]]
    for row, entities in enumerate(recorded["answers"]):
        for place, entity in enumerate(entities):
            name, start, end, score = (reply[alias][row, place] for alias in ("classes", "starts", "ends", "scores"))
            assert (name.decode(), start, end) == (entity["entity_group"], entity["start"], entity["end"])
            assert score == pytest.approx(entity["score"], abs=1e-4)
