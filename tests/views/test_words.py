import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_images
from tokenizers import Tokenizer

from foresift.sources.item import Picture
from foresift.views.backbones.siglip2 import TOKENIZER
from foresift.views.catalogue import built_in_views
from foresift.views.words import (
    LOGIT_BIAS,
    LOGIT_SCALE,
    VIEW,
    _tokenize,
    as_words,
    embed_concepts,
    embed_texts,
    phrasings,
)

FIXTURE = Path(__file__).parents[1] / "fixtures" / "backbones-reference.json"
# The start of the unit vector that transformers gives for each text. The last text is too long, and is cut.
REFERENCE = json.loads(FIXTURE.read_text(encoding="utf-8"))["texts"]


def test_texts_match_the_publishers_tower_and_come_from_the_cache_afterwards(tmp_path, monkeypatch):
    vectors = embed_texts(list(REFERENCE))
    assert vectors[:, :32] == pytest.approx(np.array(list(REFERENCE.values())), abs=0.005)
    monkeypatch.setenv("FORESIFT_WEIGHTS", str(tmp_path))
    assert (embed_texts([f" {text.upper()}" for text in reversed(REFERENCE)]) == vectors[::-1]).all()
    assert embed_texts([]).shape == embed_concepts([], {}).shape == (0, 768)


def test_concepts_find_their_photos_by_name_or_description_in_any_language():
    temple, flower = (Picture(Image.fromarray(each)) for each in load_sample_images().images)
    concepts = [("Gebäude", "ChinesischerTempel"), ("c02",), ("c03",)]
    words = embed_concepts(concepts, {("c02",): ["une fleur orange"], ("c03",): ["a truck", "a bus"]})
    assert np.linalg.norm(words, axis=1) == pytest.approx(1, abs=1e-5)
    logits = LOGIT_SCALE * built_in_views()[VIEW].extract([temple, flower]) @ words.T + LOGIT_BIAS
    assert logits.argmax(axis=1).tolist() == [0, 1]
    assert logits[:, 2].max() < -10 < logits.max(axis=1).min()


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("ice_hockey", "ice hockey"),
        ("IceHockey", "ice hockey"),
        ("_ICE--HOCKEY", "ice hockey"),
        ("RCCar", "rc car"),
        ("СерыйВолк", "серый волк"),
        ("狐", "狐"),
    ],
)
def test_names_read_as_words(name, words):
    assert as_words(name) == words


def test_a_name_that_does_not_stand_alone_takes_its_parents():
    concepts = [("cat", "black"), ("dog", "Black"), ("bird", "crane"), ("empty",)]
    texts = phrasings(concepts, {("empty",): ["a bare wood"]}, "a drawing")
    assert [group[0] for group in texts] == ["black cat", "black dog", "crane", "a bare wood"]
    assert texts[2] == ["crane", "this is a drawing of crane.", "crane (bird)"]


def test_texts_get_the_tokens_of_the_whole_tokenizer():
    texts = [
        "this is a photo of a roe deer.",
        "größerer fuchs",
        "红狐 🦊 \U000e0041",
        "<eos> c07_x <b>",
        "ab" * 200,
        "",
    ]
    whole = Tokenizer.from_file(str(TOKENIZER.fetch()))
    whole.enable_truncation(64)
    whole.enable_padding(length=64)
    assert _tokenize(texts) == [whole.encode(text).ids for text in texts]
