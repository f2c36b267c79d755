"""Concepts and texts as vectors in the space of the `siglip2` view. Only training needs them."""

from __future__ import annotations

import hashlib
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial

import numpy as np

from foresift.cores import map_on_threads
from foresift.progress import progress
from foresift.tree.taxonomy import Concept
from foresift.views.backbones.backbone import cached_graph, unit_length
from foresift.views.backbones.siglip2 import (
    SIGLIP2,
    SIGLIP2_MERGED,
    TEXT_TOKENS,
    TOKENIZER,
    WIDTH,
    build_text_graph,
)
from foresift.views.backbones.weights import Weights
from foresift.views.cache import ViewCache
from foresift.views.runtime import Network

VIEW = SIGLIP2.name
VIEWS = (SIGLIP2_MERGED.name, VIEW)
"""The views of a whole picture that know words, the dearest last."""
LOGIT_SCALE = 112.6689
LOGIT_BIAS = -16.7717
"""The network's own logit that a text fits a picture is LOGIT_SCALE * cosine + LOGIT_BIAS."""
DEFAULT_CONTEXT = "a photo"

_FINGERPRINT = "siglip2-text/1"
_CATCH_ALLS = ("other", "others", "unknown", "misc")


def embed_concepts(
    concepts: Sequence[Concept], descriptions: Mapping[Concept, Sequence[str]], context: str = DEFAULT_CONTEXT
) -> np.ndarray:
    """Give (concepts, 768) unit rows, each the mean of a concept's `phrasings`."""
    groups = phrasings(concepts, descriptions, context)
    vectors = iter(embed_texts([text for group in groups for text in group]))
    means = [np.mean([next(vectors) for _ in group], axis=0) for group in groups]
    return unit_length(np.array(means, dtype=np.float32).reshape(-1, WIDTH))


def phrasings(
    concepts: Sequence[Concept], descriptions: Mapping[Concept, Sequence[str]], context: str
) -> list[list[str]]:
    """Give texts for each of a concept's descriptions, or else for its name: alone, in context, with any parent.

    Of the sets of phrasings tried, this had the least mean zero-shot cost on the training photos of the sports, a
    camera trap and the scenes.
    """
    uses = Counter(as_words(concept[-1]) for concept in concepts)
    groups: list[list[str]] = []
    for concept in concepts:
        name, parent = as_words(concept[-1]), as_words(concept[-2]) if len(concept) > 1 else None
        if parent and uses[name] > 1:  # As in cat/black beside dog/black.
            name = " ".join(map(as_words, reversed(concept)))
        groups.append([])
        for words in descriptions.get(concept) or [name]:
            groups[-1] += [words, f"this is {context} of {words}.", *[f"{words} ({parent})"] * bool(parent)]
    return groups


def is_catch_all(concept: Concept) -> bool:
    """Whether a name, such as `other` or `bird/other bird`, means only what its siblings do not."""
    name, parent = as_words(concept[-1]), as_words(concept[-2]) if len(concept) > 1 else ""
    return name in (*_CATCH_ALLS, f"other {parent}")


def as_words(name: str) -> str:
    """Read `ice_hockey`, `IceHockey` and `ice-hockey` as "ice hockey", and `RCCar` as "rc car"."""
    spaced = "".join(
        f" {letter}"
        if letter.isupper() and (before.islower() or (before.isupper() and after.islower()))
        else letter
        for before, letter, after in zip(f" {name}", name, f"{name[1:]} ", strict=False)
    )
    return re.sub(r"[\s_-]+", " ", spaced).strip().lower()


def embed_texts(texts: Sequence[str]) -> np.ndarray:
    """Give (texts, 768) unit rows. Letter case does not matter, and a text is cut after 63 tokens."""
    texts = [" ".join(unicodedata.normalize("NFC", text).lower().split()) for text in texts]
    keys = {text: hashlib.sha256(f"{_FINGERPRINT} {text}".encode()).digest() for text in texts}
    with closing(ViewCache()) as cache:
        vectors = {text: cache.get(key) for text, key in keys.items()}
        if missing := [text for text, vector in vectors.items() if vector is None]:
            with progress("Words", len(missing)) as advance:
                for text, vector in zip(missing, _run_text_tower(missing), strict=True):
                    vectors[text] = vector
                    cache.put({keys[text]: vector})
                    advance(1)
    return np.array([vectors[text] for text in texts], dtype=np.float32).reshape(-1, WIDTH)


def _run_text_tower(texts: list[str]) -> Iterator[np.ndarray]:
    weights = Weights(SIGLIP2.weights.fetch())
    network = Network("words", partial(cached_graph, _FINGERPRINT, partial(build_text_graph, weights)))

    def embed(tokens: list[int]) -> np.ndarray:
        rows = weights.rows("text_model.embeddings.token_embedding.weight", tokens)  # 64 of its 256,000.
        return unit_length(network.run(rows).ravel())

    return map_on_threads(embed, _tokenize(texts))


def _tokenize(texts: list[str]) -> list[list[int]]:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_str(_tokenizer_for(texts))
    tokenizer.enable_truncation(TEXT_TOKENS)
    tokenizer.enable_padding(length=TEXT_TOKENS)
    return [tokenizer.encode(text).ids for text in texts]


def _tokenizer_for(texts: list[str]) -> str:
    """The tokenizer's JSON with only the tokens that occur in these texts. All 256,000 take two seconds to load."""
    whole = json.loads(TOKENIZER.fetch().read_bytes())
    model, spaced = whole["model"], [text.replace(" ", "\N{LOWER ONE EIGHTH BLOCK}") for text in texts]
    longest = max(map(len, model["vocab"]))
    pieces = {
        text[at : at + size] for text in spaced for at in range(len(text)) for size in range(1, longest + 1)
    }
    pieces |= {token["content"] for token in whole["added_tokens"]} | {
        f"<0x{byte:02X}>" for byte in range(256)
    }
    model["vocab"] = {piece: model["vocab"][piece] for piece in pieces & model["vocab"].keys()}
    model["merges"] = [
        pair
        for pair in model["merges"]
        if pair[0] in pieces and pair[1] in pieces and pair[0] + pair[1] in pieces
    ]
    return json.dumps(whole)
