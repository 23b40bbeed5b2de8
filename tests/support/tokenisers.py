"""Small tokenisers that their own libraries trained, and a model for their ids."""

import io
from functools import cache
from pathlib import Path

import numpy as np
import sentencepiece
import tensorflow as tf
import tokenizers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from support import random, save_model, v1
from support.texts import SENTENCES, varied_texts
from tfserve_export.graph.build import flat_graph

CORPUS = [*SENTENCES[:7], *SENTENCES[10:12]]
NAMES = ("input_ids", "attention_mask", "token_type_ids")


@cache
def sentence_piece(kind="unigram", **options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS * 3),
        model_writer=model,
        model_type=kind,
        vocab_size=600,
        hard_vocab_limit=False,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    return model.getvalue()


def trained(kind):
    """Like BERT's, RoBERTa's or XLM-RoBERTa's."""
    return Tokenizer.from_str(_trained(kind))


@cache
def _trained(kind):
    if kind == "WordPiece":
        library = tokenizers.BertWordPieceTokenizer()
        library.train_from_iterator(CORPUS, 500, min_frequency=1, show_progress=False)
        library.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
        return library.to_str()
    special = ["<s>", "<pad>", "</s>", "<unk>", tokenizers.AddedToken("<mask>", lstrip=True)]
    if kind == "BPE":
        library = Tokenizer(models.BPE())
        library.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        library.decoder = tokenizers.decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(
            vocab_size=700, special_tokens=special, initial_alphabet=alphabet, show_progress=False
        )
        library.train_from_iterator(CORPUS, trainer)
        library.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
        return library.to_str()
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    model = ModelProto.FromString(sentence_piece())
    library = Tokenizer(models.Unigram([(each.piece, each.score) for each in model.pieces], unk_id=0))
    library.normalizer = normalizers.Sequence(
        [
            normalizers.Precompiled(model.normalizer_spec.precompiled_charsmap),
            normalizers.Replace(tokenizers.Regex(" {2,}"), " "),
        ]
    )
    library.pre_tokenizer, library.decoder = pre_tokenizers.Metaspace(), tokenizers.decoders.Metaspace()
    library.add_special_tokens(special)
    library.post_processor = processors.TemplateProcessing("$A </s>", "$A </s> $B:1 </s>:1", [("</s>", 2)])
    return library.to_str()


def saved(library, max_tokens=24, folder="."):
    library.enable_truncation(max_tokens)
    Path(folder).mkdir(exist_ok=True)
    library.save(f"{folder}/tokenizer.json")
    return library


def in_the_graph(tokeniser, *texts, max_tokens=512):
    """The ids, segments and any spans of each row."""
    with flat_graph():
        inputs = [v1.placeholder(tf.string, [None]) for _ in texts]
        encoded = tokeniser.encode(inputs, max_tokens)
        wanted = [each for each in (encoded.lengths, encoded.ids, encoded.segments, encoded.spans) if each is not None]
        with v1.Session() as session:
            feeds = {each: [text.encode() for text in own] for each, own in zip(inputs, texts, strict=True)}
            lengths, *found = session.run(wanted, feeds)
    return [[row.tolist() for row in np.split(each, lengths.cumsum()[:-1])] for each in found]


def texts_that_differ(tokeniser, library, count):
    """Those whose ids differ from the library's, and those whose offsets do."""
    texts = varied_texts(count)
    ids, _, spans = in_the_graph(tokeniser, texts)
    library.no_padding()
    library.enable_truncation(512)
    in_ids, in_offsets = [], []
    for text, own_ids, own_spans in zip(texts, ids, spans, strict=True):
        theirs = library.encode(text)
        if own_ids != theirs.ids:
            in_ids.append(text)
        elif [(start, end) for start, end, _ in own_spans] != theirs.offsets:
            in_offsets.append(text)
    return in_ids, in_offsets


class Encoder:
    """Every id, place and segment moves its answer."""

    def __init__(self, size, width=4):
        self.table = random(size, width) * 3

    def source(self, names=NAMES, length=None, pools=True):
        def build():
            inputs = {name: v1.placeholder(tf.int32, [None, length]) for name in names}
            ids = inputs["input_ids"]
            mask = tf.cast(inputs.get("attention_mask", tf.ones_like(ids)), tf.float32)
            shift = tf.cumsum(mask, 1) + tf.cast(inputs.get("token_type_ids", 0), tf.float32) / 2
            states = tf.sin(tf.gather(self.table, ids) + shift[..., None]) * mask[..., None]
            return inputs, {"y": tf.reduce_sum(states, 1) if pools else tf.nn.softmax(3 * states)}

        return f"source={save_model(build)}"

    def states(self, ids, segments=0):
        return np.sin(self.table[ids] + (np.arange(1, len(ids) + 1) + np.divide(segments, 2))[:, None])
