import numpy as np
import pytest

from foresift.views.vocabulary import vocabulary
from foresift.views.words import embed_concepts


def test_the_stored_embeddings_are_those_of_the_names():
    known = vocabulary()
    assert len(known.names) == len(known.texts)
    rows = np.linspace(0, len(known.names) - 1, 6).astype(int)
    fresh = embed_concepts([(known.names[row][0],) for row in rows], {})
    assert (fresh @ known.texts.T).argmax(axis=1).tolist() == rows.tolist()
    assert (fresh * known.texts[rows]).sum(axis=1).min() > 0.995


def test_each_name_means_one_entry():
    names = [name.replace(" ", "") for own in vocabulary().names for name in own]
    assert len(names) == len(set(names))


@pytest.mark.parametrize(("kind", "concept"), [("man", "people"), ("cars", "vehicle"), ("foxes", "animal")])
def test_a_kind_lies_within_its_concept(kind, concept):
    known = vocabulary()
    assert known.within[known.find(kind), known.find(concept)]
    assert not known.within[known.find(concept), known.find(kind)]
