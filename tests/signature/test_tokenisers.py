"""input.tokenizer, against `tokenizers` and `sentencepiece`."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
import tensorflow as tf
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from support import asked, fails, served, signature_of
from support.texts import SENTENCES, varied_texts
from support.tokenisers import CORPUS, Encoder, in_the_graph, saved, sentence_piece, texts_that_differ, trained
from tfserve_export import InputError
from tfserve_export.config.inputs import TextSettings
from tfserve_export.signature.tokenisers import subwords, tokeniser_for
from tfserve_export.signature.tokenisers.base import MOST_BYTES
from tfserve_export.signature.tokenisers.hugging_face import HuggingFace
from tfserve_export.signature.tokenisers.sentence_piece import SentencePiece

KINDS = ("WordPiece", "BPE", "Unigram")
TEXT = ["input=text", "input.tokenizer=tokenizer.json"]
TEXTS = ["", "A quiet <pad> film [PAD]", *SENTENCES[:3], SENTENCES[5], SENTENCES[10]]
pytestmark = pytest.mark.usefixtures("in_empty_folder")


def copy_of(library):
    return Tokenizer.from_str(library.to_str())


def read(path="tokenizer.json", **keys):
    return tokeniser_for(TextSettings(tokenizer=path, **keys))


def write(name, **content):
    Path(name).write_text(json.dumps(content))


@pytest.mark.slow_except("WordPiece")
@pytest.mark.parametrize("kind", KINDS)
def test_ids_and_offsets_are_the_librarys(kind):
    library = trained(kind)
    library.add_tokens(["new york", AddedToken("ÉCOLE", rstrip=True), AddedToken("'s", normalized=False)])
    assert texts_that_differ(HuggingFace(copy_of(library)), library, 400) == ([], [])


@pytest.mark.slow_except("as Llama")
@pytest.mark.parametrize(
    ("normaliser", "splitter", "model"),
    [
        (normalizers.NFKC(), pre_tokenizers.Metaspace(), models.BPE(unk_token="<unk>")),
        (normalizers.NFC(), pre_tokenizers.ByteLevel(add_prefix_space=True), models.BPE()),
        (normalizers.NFD(), pre_tokenizers.Whitespace(), models.WordPiece(unk_token="<unk>")),
        (normalizers.Lowercase(), pre_tokenizers.Whitespace(), models.WordLevel(unk_token="<unk>")),
        (
            normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]),
            None,
            models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True),
        ),
        (
            normalizers.Sequence([normalizers.Replace(Regex(r"\s+"), " "), normalizers.Strip(), normalizers.Nmt()]),
            pre_tokenizers.Metaspace(prepend_scheme="first", split=False),
            models.BPE(unk_token="<unk>", fuse_unk=True),
        ),
        (
            normalizers.Sequence([normalizers.NFKD(), normalizers.StripAccents()]),
            pre_tokenizers.Sequence(
                [pre_tokenizers.Split(" ", "removed"), pre_tokenizers.Punctuation(), pre_tokenizers.Digits()]
            ),
            models.BPE(),
        ),
    ],
    ids=["NFKC", "NFC", "NFD", "whole words", "as Llama", "stripped", "split"],
)
def test_other_parts_give_the_librarys_ids(normaliser, splitter, model):
    library = Tokenizer(model)
    library.normalizer, library.pre_tokenizer = normaliser, splitter
    trainer = getattr(trainers, f"{type(model).__name__.replace('BPE', 'Bpe')}Trainer")
    library.train_from_iterator(CORPUS, trainer(vocab_size=600, special_tokens=["<unk>"], show_progress=False))
    whole = json.loads(library.to_str())
    if whole["model"].get("byte_fallback"):
        vocabulary = whole["model"]["vocab"]
        vocabulary |= {f"<0x{byte:02X}>": len(vocabulary) + byte for byte in range(256)}
    library = Tokenizer.from_str(json.dumps(whole))
    assert texts_that_differ(HuggingFace(copy_of(library)), library, 300)[0] == []


def test_only_listed_pairs_merge_and_in_their_order():
    vocabulary = {token: index for index, token in enumerate(["a", "b", "c", "bc", "ab", "abc", "cc", "ccc", "ca"])}
    merges = [("b", "c"), ("a", "b"), ("ab", "c"), ("c", "c"), ("c", "cc"), ("c", "a"), ("cc", "c")]
    library = Tokenizer(models.BPE(vocabulary, merges))
    texts = ["".join(each) for each in np.random.default_rng(0).choice([*"abcc"], (300, 7))]
    assert in_the_graph(HuggingFace(copy_of(library)), texts)[0] == [library.encode(text).ids for text in texts]


@pytest.mark.parametrize("max_tokens", [12, 13])
@pytest.mark.parametrize("side", ["left", "right"])
def test_pairs_are_cut_as_the_library_cuts_them(max_tokens, side):
    library = trained("WordPiece")
    pairs = [
        (" ".join("abcdefghijklmn"[:one]), " ".join("mnopqrstuvwxyz"[:other])) for one, other in np.ndindex(14, 14)
    ]
    ours = HuggingFace(copy_of(library), is_pair=True, keeps_the_end=side == "left")
    ids, segments, _ = in_the_graph(ours, *zip(*pairs, strict=True), max_tokens=max_tokens)
    library.enable_truncation(max_tokens, direction=side)
    theirs = [library.encode(*pair) for pair in pairs]
    assert (ids, segments) == ([each.ids for each in theirs], [each.type_ids for each in theirs])


def test_a_pair_may_cut_only_its_second_text():
    library = trained("WordPiece")
    library.enable_truncation(10, strategy="only_second")
    ours, pair = HuggingFace(copy_of(library), is_pair=True), ("a b c d e", "f g h i j")
    assert in_the_graph(ours, *zip(pair), max_tokens=10)[0] == [library.encode(*pair).ids]
    with pytest.raises(tf.errors.InvalidArgumentError, match="leaves no room"):
        in_the_graph(ours, ["a b c d e f g"], ["h"], max_tokens=10)


@pytest.mark.slow_except("WordPiece")
@pytest.mark.parametrize("kind", KINDS)
def test_pairs_are_served(export, kind):
    library = saved(trained(kind))
    model = Encoder(library.get_vocab_size())
    result = export(model.source(), *TEXT, "input.pair=true", "target.version=2.15")
    assert signature_of(result)[0] == {"text": ("string", [None]), "text_pair": ("string", [None])}
    firsts, seconds = [*TEXTS, "ab" * 500_000], ["a", *reversed(TEXTS)]
    theirs = [library.encode(*pair) for pair in zip(firsts, seconds, strict=True)]
    expected = [model.states(each.ids, each.type_ids).sum(0) for each in theirs]
    np.testing.assert_allclose(served(result.path, text=firsts, text_pair=seconds)["y"], expected, atol=1e-4)
    for text, why in [(b"\xff", "not valid UTF-8"), (b"a" * (MOST_BYTES + 1), "more than 2,097,152 bytes")]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=why):
            served(result.path, text=[b"a"], text_pair=[text])


@pytest.mark.parametrize("kind", ["unigram", "bpe"])
def test_a_sentencepiece_model_is_served_once_its_framing_is_known(export, kind):
    Path("pieces.model").write_bytes(sentence_piece(kind))
    library = sentencepiece.SentencePieceProcessor("pieces.model")
    model = Encoder(len(library))
    arguments = [model.source(["input_ids"], 16), "input=text", "input.tokenizer=pieces.model"]
    assert asked(export, *arguments).keys() == {"input.framing", "input.pad_id"}
    result = export(*arguments, "input.framing=eos", "input.pad_id=1", "input.padding=pre")
    texts = varied_texts(40)
    rows = [[*library.encode(text)[:15], library.eos_id()] for text in texts]
    expected = [model.states([1] * (16 - len(ids)) + ids).sum(0) for ids in rows]
    np.testing.assert_allclose(served(result.path, text=texts)["y"], expected, atol=1e-4)


@pytest.mark.slow_except("WordPiece")
@pytest.mark.parametrize("kind", KINDS)
def test_a_wrong_tokeniser_is_caught(export, monkeypatch, kind):
    library = saved(trained(kind))
    prepared = subwords.Subwords.tokens
    monkeypatch.setattr(
        subwords.Subwords, "tokens", lambda self, text: prepared(self, text.split_before(text.codes > 110))
    )
    with fails("parity.differs", "serving_default"):
        export(Encoder(library.get_vocab_size()).source(), *TEXT)


def test_wrong_segments_are_caught(export, monkeypatch):
    library, encode = saved(trained("WordPiece")), HuggingFace.encode
    monkeypatch.setattr(HuggingFace, "encode", lambda *given: replace(each := encode(*given), segments=0 * each.ids))
    with fails("parity.differs", "serving_default"):
        export(Encoder(library.get_vocab_size()).source(), *TEXT, "input.pair=true")


def test_a_wrong_sentencepiece_is_caught(export, monkeypatch):
    Path("pieces.model").write_bytes(sentence_piece())
    encode = SentencePiece.encode
    monkeypatch.setattr(SentencePiece, "encode", lambda self, texts, most: encode(self, texts, most - 1))
    source = Encoder(len(sentencepiece.SentencePieceProcessor("pieces.model"))).source()
    with fails("parity.differs", "serving_default"):
        export(source, "input=text", "input.tokenizer=pieces.model", "input.framing=none", "input.max_tokens=9")


@pytest.mark.parametrize(
    ("part", "value", "named"),
    [
        ("normalizer", normalizers.Replace(Regex(r"\w(?=a)"), ""), "the pattern"),
        ("normalizer", normalizers.ByteLevel(), "the normalizer ByteLevel"),
        ("pre_tokenizer", pre_tokenizers.UnicodeScripts(), "UnicodeScripts"),
        ("pre_tokenizer", pre_tokenizers.Punctuation("merged_with_next"), "MergedWithNext"),
        ("model", models.BPE(dropout=0.5), "dropout=0.5"),
        ("model", models.BPE(end_of_word_suffix="</w>"), "end_of_word_suffix"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_setting_that_cannot_be_reproduced_is_refused_by_name(part, value, named):
    library = trained("BPE")
    setattr(library, part, value)
    saved(library)
    with pytest.raises(InputError, match=named):
        read()


def test_files_and_keys_that_do_not_fit_are_refused():
    Path("empty").mkdir()
    Path("noise.model").write_bytes(b"noise")
    write("other.json", a=1)
    for path, why in [
        ("empty", "holds no tokenizer.json"),
        ("noise.model", "no SentencePiece"),
        ("other.json", "neither"),
    ]:
        with pytest.raises(InputError, match=why):
            read(path)
    saved(trained("BPE"))
    with pytest.raises(InputError, match="lowercase cannot be used"):
        read(lowercase=False)
    write("tokenizer_config.json", pad_token="<new>")
    with pytest.raises(InputError, match="<new>"):
        read()


def test_a_folder_supplies_the_tokeniser_and_its_length(export):
    library = trained("WordPiece")
    Path("bert").mkdir()
    library.save("bert/tokenizer.json")
    write("bert/tokenizer_config.json", model_max_length=12, do_lower_case=False, truncation_side="left")
    model = Encoder(library.get_vocab_size())
    arguments = [model.source(), "input=text", "input.tokenizer=bert"]
    reply = served(export(*arguments).path, text=TEXTS)
    library.normalizer = normalizers.BertNormalizer(lowercase=False)
    library.enable_truncation(12, direction="left")
    np.testing.assert_allclose(reply["y"], [model.states(library.encode(each).ids).sum(0) for each in TEXTS], atol=1e-4)
    saved(library, 8, "bert")
    assert asked(export, *arguments).keys() == {"input.max_tokens"}


@pytest.mark.slow
@pytest.mark.parametrize("top", ["bert", "."])
def test_save_pretrained_in_an_archive(export, top):
    library = trained("WordPiece")
    model = Encoder(library.get_vocab_size())
    shutil.copytree(model.source().removeprefix("source="), "all/bert/saved_model/1")
    library.save("all/bert/tokenizer.json")
    write("all/bert/tokenizer_config.json", model_max_length=12)
    write("all/bert/config.json")
    shutil.make_archive("bert", "zip", Path("all", top))
    reply = served(export("source=bert.zip", "input=text").path, text=TEXTS)
    library.enable_truncation(12)
    np.testing.assert_allclose(reply["y"], [model.states(library.encode(each).ids).sum(0) for each in TEXTS], atol=1e-4)


def test_an_older_folder_has_only_a_vocabulary():
    library = trained("WordPiece")
    library.model.save(".")
    write("tokenizer_config.json", do_lower_case=True)
    assert texts_that_differ(read("."), library, 100) == ([], [])


def test_a_file_saved_on_windows_reads_the_same():
    library = trained("BPE")
    library.post_processor = processors.ByteLevel()
    Path("tokenizer.json").write_text(library.to_str(pretty=True), encoding="utf-8-sig", newline="\r\n")
    assert texts_that_differ(read(), library, 50) == ([], [])
