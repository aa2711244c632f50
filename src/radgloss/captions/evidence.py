"""Steers a free caption by the image's word evidence: a word earns a bonus for being likely."""

from collections.abc import Sequence

import numpy as np

from radgloss.captions.decoding import END
from radgloss.captions.phrasing import Phrasing
from radgloss.heads.words import MOST_USES
from radgloss.models.config import Decoding
from radgloss.ontology.concepts import named_modality
from radgloss.ontology.words import FUNCTION_WORDS, NEUTRAL_WORDS, REPORTING_VERBS, opening_sentence, tokens
from radgloss.storage.formats import Settings

UNKNOWN = 1
SPECIAL_WORDS = ("<end>", "<unknown>")
_UNNAMED_MODALITY_COST = 70.0
_NAMING_BONUS = np.float32(8)
_FOCUS_BONUS = 12.0
_UNATTESTED_COST = np.float32(40)


class Lexicon(Settings):
    """captioner/lexicon.json: the tokenizer, and what training learned about each word."""

    words: list[str]  # by token number, in their usual capitals
    evidence: list[str]  # the evidence head's columns; "the#2" is a second "the"
    settings: list[str]  # words that say what kind of image it is, rather than what was found
    runs: list[int] = []  # see Phrasing


class WordTable:
    """A lexicon as arrays over token numbers."""

    def __init__(self, lexicon: Lexicon) -> None:
        words = [word.lower() for word in lexicon.words]
        self.number = {word: at for at, word in enumerate(words)}
        labels = [label.partition("#") for label in lexicon.evidence]
        self.evidence_word = np.array([self.number[word] for word, _, _ in labels], int)
        self.evidence_use = np.array([int(use or 1) - 1 for _, _, use in labels], int)
        self.is_function = np.isin(words, list(FUNCTION_WORDS))
        self.is_neutral = self.is_function | np.isin(words, list(NEUTRAL_WORDS))
        self.is_punctuation = np.isin(words, [",", "(", ")"])
        self.is_verb = np.isin(words, list(REPORTING_VERBS))
        self.is_setting = np.isin(words, lexicon.settings)
        self.is_claim = ~(self.is_neutral | self.is_verb | self.is_setting)
        self.modality = np.array([named_modality(word) or "" for word in words])
        self.modality_words = np.flatnonzero(self.modality != "")
        self.verbs = np.flatnonzero(self.is_verb)
        kinds = np.where(self.is_claim, UNKNOWN, np.arange(len(words)))
        kinds[END], kinds[self.verbs] = END, self.verbs[:1]
        self.phrasing = Phrasing(kinds, lexicon.runs)
        self.opening, self.closing = self.number.get("(", UNKNOWN), self.number.get(")", UNKNOWN)

    def numbers(self, caption: str) -> list[int]:
        return [self.number.get(word, UNKNOWN) for word in tokens(opening_sentence(caption))]

    def by_use(self, evidence: np.ndarray) -> np.ndarray:
        """Images x earlier uses x words: the probability of one more use."""
        table = np.zeros((len(evidence), MOST_USES + 1, len(self.number)), np.float32)
        table[:, self.evidence_use, self.evidence_word] = evidence
        return table


class EvidenceGuide:
    def __init__(
        self,
        table: WordTable,
        decoding: Decoding,
        evidence: np.ndarray,
        modalities: Sequence[str | None],
        favoured: Sequence[int] = (),
    ) -> None:
        self._table = table
        probability = table.by_use(evidence)
        shown = np.array([modality or "" for modality in modalities])[:, None]
        self._names_modality = (table.modality == shown) & (shown != "")
        names_another = (table.modality != "") & (table.modality != shown) & (shown != "")

        allowed = np.zeros(probability.shape, bool)
        allowed[:, 0] = ~names_another
        allowed[:, 1:MOST_USES] = table.is_function
        allowed[:, :, UNKNOWN] = False

        bonus = decoding.evidence_weight * (probability - decoding.break_even)
        bonus[:, 0, list(favoured)] += _FOCUS_BONUS
        bonus[:, :, table.is_punctuation] = 0
        self._bonus = np.where(allowed, bonus, np.float32(-np.inf))
        self._bonus[:, 0, END] = np.where(self._names_modality.any(1), -_UNNAMED_MODALITY_COST, 0)

    def __call__(self, images: np.ndarray, sequences: np.ndarray) -> np.ndarray:
        table, bonus = self._table, self._bonus[images, 0]
        uses = np.minimum((sequences[:, :, None] == sequences[:, None, :]).sum(2), MOST_USES)
        np.put_along_axis(bonus, sequences, self._bonus[images[:, None], uses, sequences], 1)
        named = np.logical_or.accumulate(self._names_modality[images[:, None], sequences], 1)
        bonus[named.any(1), END] = 0
        bonus += _NAMING_BONUS * (self._names_modality[images] & ~named.any(1, keepdims=True))
        # Otherwise the bonus buys synonyms: "CT of the chest in computed tomography".
        moved_on = (named & table.is_function[sequences] & ~table.is_punctuation[sequences]).any(1)
        bonus[np.ix_(moved_on, table.modality_words)] = -np.inf

        attested = table.phrasing.attested(sequences)
        attested[:, END] |= attested[:, table.verbs].any(1)  # a caption may stop where a finding would begin
        bonus -= _UNATTESTED_COST * ~attested

        in_brackets = (sequences == table.opening).sum(1) > (sequences == table.closing).sum(1)
        bonus[in_brackets, table.opening] = bonus[~in_brackets, table.closing] = -np.inf
        last = sequences[:, -1] if sequences.shape[1] else np.full(len(images), table.opening)
        dangling = (table.is_function[last] & (last != table.closing)) | table.is_verb[last]
        bonus[in_brackets | dangling, END] = -np.inf
        return bonus
