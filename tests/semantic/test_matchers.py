import runpy
import shutil
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from cuemark import CassetteError, EmbeddingMatcher, LexicalMatcher, SemanticMatcher
from cuemark.matching.semantic.embedding import MODEL, REVISION

ROOT = Path(__file__).parents[2]
PREAMBLE = "The warehouse ships small parcels by road and larger ones by rail, as the weather allows. " * 500


@pytest.fixture(params=[LexicalMatcher, EmbeddingMatcher])
def make(request):
    if request.param is EmbeddingMatcher:
        request.getfixturevalue("embedding")
    return request.param


def score(matcher, recorded, sent):
    texts = [[text] if isinstance(text, str) else text for text in (recorded, sent)]
    matcher.index("k", texts[0])
    best = matcher.match(texts[1], ["k"])
    return best[1] if best else 0


def test_it_gives_the_best_of_the_keys_it_is_offered_and_forgets_removed_ones(make):
    matcher = make()
    assert isinstance(matcher, SemanticMatcher)
    for key, text in {
        "far": "bake some bread",
        "near": "sort this list",
        "best": "sort the long list",
    }.items():
        matcher.index(key, [text])
    sent = ["please sort the long list"]
    assert matcher.match(sent, ["far", "near", "best"])[0] == "best"
    assert matcher.match(sent, ["far", "near"])[0] == "near"
    matcher.remove("best")
    matcher.remove("best")
    assert matcher.match(sent, ["best"]) is None


def test_the_match_is_found_among_many(make):
    matcher, keys = make(strict=False), [str(number) for number in range(500)]
    for key in keys:
        matcher.index(key, [f"describe parcel {key} in the depot"])
    assert matcher.match(["please describe parcel 437 in the depot"], keys)[0] == "437"


def test_only_spacing_and_case_score_1(make):
    assert score(make(), "sort  the list\n", "Sort the list") == 1
    assert score(make(), PREAMBLE + "sort the list", PREAMBLE + "sort a list") < 1


@pytest.mark.parametrize(
    "around",
    [
        lambda text: PREAMBLE + text,
        lambda text: f"{text} {PREAMBLE}",
        lambda text: f"{PREAMBLE}{text} {PREAMBLE}",
        lambda text: PREAMBLE.replace(".", "").replace(",", "") + text,
        lambda text: [PREAMBLE, text],
    ],
    ids=["end", "start", "middle", "no sentences", "last message"],
)
def test_a_long_prompt_does_not_hide_a_changed_question(make, around):
    recorded = around("now list the risks for the drivers")
    assert score(make(strict=False), recorded, around("now write a cheerful poem about autumn")) < 0.9
    assert score(make(), recorded, around("now please list the risks for the drivers")) > 0.9


def test_a_long_addition_or_rewrite_is_read_to_its_end(make):
    assert score(make(), "list the risks", "list the risks " + PREAMBLE) == 0
    one, other = "a cat sat on the mat " * 60, "the cat sat on a mat " * 60
    assert score(make(), one + "list the risks " * 20, other + "bake some bread " * 20) < 0.6


@pytest.mark.parametrize(
    ("recorded", "sent"),
    [
        ("Summarise it in 3 lines", "Summarise it in 5 lines"),
        ("Summarise it in three lines", "Summarise it in five lines"),
        ("What is 7 - 2?", "What is 2 - 7?"),
        ("What is 7 + 2?", "What is 7 * 2?"),
        ("Is it cold at 5 degrees?", "Is it cold at -5 degrees?"),
        ("What is the capital of Austria?", "What is the capital of Australia?"),
        ("Fly from Oslo to Rome", "Fly from Rome to Oslo"),
        ("Do include the tests", "Don\N{RIGHT SINGLE QUOTATION MARK}t include the tests"),
        ("Is this code safe?", "Is this code unsafe?"),
    ],
)
def test_a_changed_number_name_or_negation_does_not_match_unless_asked(make, recorded, sent):
    assert score(make(), recorded, sent) == score(make(), sent, recorded) == 0
    assert 0.3 < score(make(strict=False), recorded, sent) < 1


def test_empty_and_odd_texts_are_compared_without_error(make):
    assert score(make(), "", "hello") == score(make(), "hello", "") == 0
    assert score(make(), "half a pair \ud83d", "half a pair") < 1
    assert score(make(), "请总结这份报告", "请总结这份报告。") > 0.8


def test_words_that_the_model_cannot_read_do_not_look_alike(embedding):
    assert score(EmbeddingMatcher(), "rate this review: 😀", "rate this review: 😡") == 0


def test_embeddings_know_a_synonym(embedding):
    pair = "How do I fix a flat bicycle tyre?", "How can I repair a punctured bike tyre?"
    assert score(LexicalMatcher(), *pair) < 0.6 < 0.7 < score(EmbeddingMatcher(), *pair)


def test_the_model_may_be_a_folder(embedding, tmp_path):
    with pytest.raises(CassetteError, match=r"has no model\.onnx"):
        EmbeddingMatcher(tmp_path)
    for name in ("onnx/model.onnx", "tokenizer.json"):
        shutil.copy(hf_hub_download(MODEL, name, revision=REVISION), tmp_path)
    pair = "sort the list", "order the list"
    assert score(EmbeddingMatcher(tmp_path), *pair) == score(EmbeddingMatcher(), *pair) > 0.5


@pytest.mark.usefixtures("embedding")
def test_a_damaged_model_is_named(tmp_path):
    for name in ("model.onnx", "tokenizer.json"):
        (tmp_path / name).write_text("cut sho")
    with pytest.raises(CassetteError, match="Cannot load the embedding model"):
        score(EmbeddingMatcher(tmp_path), "sort the list", "order the list")


@pytest.mark.usefixtures("embedding")
def test_a_model_that_is_not_on_disk_gives_the_command_to_fetch_it():
    with pytest.raises(CassetteError, match="hf download example/absent onnx"):
        EmbeddingMatcher("example/absent")


def test_the_documented_rates_are_the_measured_ones(embedding):
    script = runpy.run_path(str(ROOT / "benchmarks" / "false_matches.py"))
    table = "\n".join(row for name in script["MATCHERS"] for row in script["rows"](name))
    assert table in (ROOT / "docs" / "reference" / "stores.md").read_text()
