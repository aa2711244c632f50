"""The searches, the guide over pieces and the ending of sentences."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from radgloss.captions.decoding import END, beam_search, by_consensus, decode, sample
from radgloss.captions.retrieved import CaptionStore, StoredCaptions
from radgloss.captions.subwords import SubwordGuide, Subwords, SubwordTree
from radgloss.models.config import Decoding
from radgloss.ontology.words import whole_sentences


@given(st.integers(0, 10_000))
def test_a_wide_beam_finds_each_image_s_likeliest_sequence(seed):
    # By image, position and previous token.
    tables = np.log(np.random.default_rng(seed).dirichlet([0.3, 1, 1], (3, 4, 3))).astype(np.float32)

    def step(state, previous):
        return tables[state[:, 0], state[:, 1], previous], state + np.array([0, 1])

    def likelihood(image, tokens):
        return tables[image, np.arange(len(tokens) + 1), [END, *tokens], [*tokens, END]].sum()

    found = [own[0] for own in beam_search(step, np.array([[0, 0], [1, 0], [2, 0]]), None, 8, 4)]
    candidates = [list(tokens) for length in range(4) for tokens in product([1, 2], repeat=length)]
    assert found == [max(candidates, key=lambda tokens: likelihood(image, tokens)) for image in range(3)]


def chain(seed, images=4, size=6):
    """A step whose next token depends on the image and the previous token."""
    tables = np.log(np.random.default_rng(seed).dirichlet(np.ones(size), (images, size))).astype(np.float32)
    return lambda state, previous: (tables[state, previous], state)


@given(st.integers(0, 10_000), st.sampled_from(["greedy", "beam", "consensus"]))
def test_a_caption_does_not_depend_on_its_batch_and_repeats_no_trigram(seed, method):
    decoding = Decoding(method=method, beams=3, samples=5, length_penalty=1.5)
    together = decode(chain(seed), np.arange(4), None, decoding, 12, [7, 8, 9, 10])
    assert together == [decode(chain(seed), np.array([at]), None, decoding, 12, [7 + at])[0] for at in range(4)]
    for tokens in together:
        trigrams = list(zip(tokens, tokens[1:], tokens[2:], strict=False))
        assert len(set(trigrams)) == len(trigrams)


def test_samples_follow_the_probabilities():
    def step(state, previous):
        return np.log(np.tile(np.float32([0.2, 0.5, 0.3]), (len(state), 1))), state

    [samples] = sample(step, np.arange(1), None, np.random.default_rng(0).random((1, 4000, 1)), 1)
    assert [samples.count(each) / 4000 for each in ([], [1], [2])] == pytest.approx([0.2, 0.5, 0.3], abs=0.02)


def test_consensus_is_the_sample_most_like_the_others():
    assert by_consensus([[9, 8], [1, 2], [1, 2, 3], [2, 3], []])[0] == 2


@given(st.lists(st.sampled_from([1, 2, 3]), min_size=1, max_size=5), st.integers(0, 1000))
def test_a_word_s_pieces_earn_exactly_its_bonus(words, seed):
    spelled = {1: [1], 2: [1, 4], 3: [2, 4, 3]}  # the first word is the start of the second
    speller = SubwordTree(
        Subwords(vocabulary=list(range(6)), opening=[0], full_stop=5, spellings=list(spelled.items()))
    )
    bonus = np.random.default_rng(seed).normal(size=(7, 4))  # by position and word
    guide = SubwordGuide(speller, lambda _, sequences: bonus[[sequences.shape[1]]])
    pieces = [piece for word in words for piece in spelled[word]]
    earned = [guide(np.zeros(1, int), np.array([pieces[:at]], int))[0] for at in range(len(pieces) + 1)]
    assert speller.words(pieces) == words
    total = sum(row[piece] for row, piece in zip(earned, [*pieces, END], strict=True))
    assert total == pytest.approx(bonus[np.arange(len(words) + 1), [*words, END]].sum(), abs=1e-4)
    assert all(row[5] == -np.inf for row in earned)


@pytest.mark.parametrize(
    ("text", "cut_short", "expected"),
    [
        (" axial ct of the chest", False, "Axial CT of the chest."),
        ("MRI of the knee shows a tear. There is also an eff", True, "MRI of the knee shows a tear."),
        ("CT of the chest shows a mass, which extends into the med", True, "CT of the chest shows a mass."),
        ("CT of the chest showing a lar", True, "CT of the chest."),
        ("CT shows a 2.5 cm mass (arrow", False, "CT shows a 2.5 cm mass."),
        ("CT showing a mass (arrow) and a large sple", True, "CT showing a mass (arrow)."),
        ("", False, ""),
    ],
)
def test_a_caption_ends_where_a_sentence_can(text, cut_short, expected):
    assert whole_sentences(text, cut_short, {"ct": "CT"}) == expected


def test_a_training_image_never_retrieves_itself_or_its_article():
    vectors = np.random.default_rng(0).normal(size=(30, 16))
    vectors[1::2] = vectors[::2] + 0.5 * vectors[1::2]  # an article's two figures are each other's nearest
    recall = CaptionStore(
        vectors, StoredCaptions(captions=list(map(str, range(30))), groups=[row // 2 for row in range(30)])
    )
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    for row, found in enumerate(recall.captions_near(vectors, 3)):
        assert found == [str(other) for other in np.argsort(-unit @ unit[row]) if other // 2 != row // 2][:3]
