"""Write three trained text models as users of `transformers` have them, with the answers of their own pipelines.

    pip install tensorflow tf-keras "transformers==4.53.*"    # in an environment of its own
    python make_text_models.py FOLDER

Each of FOLDER/{sentiment,reranker,tagger} is what `save_pretrained` writes, and also holds `answers.json`.
"""

import json
import sys
from pathlib import Path

import transformers

TEXTS = [
    "A quiet, well-made film that I'd gladly see again.",
    "It wasn't dull; it was DULL beyond words \N{THUMBS DOWN SIGN}",
    "Angela Merkel met Dr. Wolfgang O'Neil of Siemens AG in Zürich, and then flew to New York.",
    "\N{GRINNING FACE} 東京 and São Paulo host the Olympic Games, says the BBC.",
    "Berlin has 3,850,809 inhabitants.",
]
QUERY = "How many people live in Berlin?"
MODELS = {
    "sentiment": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "reranker": "cross-encoder/ms-marco-MiniLM-L6-v2",
    "tagger": "dslim/bert-base-NER",
}


def pipeline_and_answers(name: str) -> tuple[transformers.Pipeline, list]:
    task = "token-classification" if name == "tagger" else "text-classification"
    pipeline = transformers.pipeline(task, MODELS[name], framework="tf", torch_dtype=None)
    if name == "tagger":
        return pipeline, pipeline(TEXTS, aggregation_strategy="first")
    if name == "reranker":
        return pipeline, pipeline([{"text": QUERY, "text_pair": text} for text in TEXTS], function_to_apply="none")
    return pipeline, pipeline(TEXTS)


if __name__ == "__main__":
    for name in MODELS:
        folder = Path(sys.argv[1], name)
        pipeline, answers = pipeline_and_answers(name)
        pipeline.model.save_pretrained(folder, saved_model=True)
        pipeline.tokenizer.save_pretrained(folder)
        recorded = {"query": QUERY, "texts": TEXTS, "answers": answers}
        (folder / "answers.json").write_text(json.dumps(recorded, default=lambda number: number.item()))
