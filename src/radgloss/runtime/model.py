"""A loaded model: images in, descriptions out."""

import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from radgloss.corpus.vocabulary import modality_of
from radgloss.errors import InputError, NotAnImageError, UsageError, require_extra
from radgloss.files import PathLike
from radgloss.images.picture import Picture
from radgloss.images.preprocessing import is_featureless
from radgloss.images.reader import read_image
from radgloss.images.series import Case, group_cases
from radgloss.images.signature import signature
from radgloss.images.sources import find_images
from radgloss.progress import log
from radgloss.runtime.branch import Branch, Reading, probabilities
from radgloss.runtime.captioner import Captioner
from radgloss.runtime.choice import Vocabulary, best_first, choose, combine
from radgloss.runtime.description import Concept, Description
from radgloss.runtime.folder import ModelFolder, open_folder
from radgloss.runtime.graphs import Engine, OnnxEngine
from radgloss.runtime.header import header_modality, obey_header
from radgloss.runtime.options import Captions, Method, Only, Options
from radgloss.threads import WORKERS, batched, ordered_map

if TYPE_CHECKING:
    from radgloss.runtime.cluster import Cluster

BATCH_SIZE = 16


class _Decoded(NamedTuple):
    """A case with its full-size pixels already let go."""

    description: Description
    squares: list[list[np.ndarray]]  # by sample, then by branch
    stated_modality: str | None
    featureless: bool
    for_objects: Any = None


class Model:
    def __init__(self, folder: ModelFolder, engine: Engine, cluster: Cluster | None = None) -> None:
        self.folder, self.config, self._engine, self._cluster = folder, folder.config, engine, cluster
        captioner = self.config.captioner
        read_by_tokens = captioner.branch if captioner and captioner.language else None
        self.branches = {each.name: Branch(each, engine, each.name == read_by_tokens) for each in self.config.branches}
        self._members = [branch for branch in self.config.branches if branch.cuis and branch.votes]
        self._vocabulary = Vocabulary([branch.cuis for branch in self._members])
        self.cuis = self._vocabulary.cuis + [concept.cui for concept in self.config.taught]

    @cached_property
    def captioner(self) -> Captioner | None:
        return Captioner(self.folder, self._engine) if self.config.captioner else None

    def name_of(self, cui: str) -> str:
        return self.config.names.get(cui, cui)

    def describe(
        self,
        inputs: Any,
        *,
        only: Only | None = None,
        captions: Captions = "grounded",
        force: bool = False,
        allow_truncated: bool = False,
        series: bool = False,
        focus: str | None = None,
        decoding: Method | None = None,
        prompt: str | None = None,
        objects: Sequence[PathLike] = (),
    ) -> Iterator[Description]:
        """Describes paths, URLs, bytes, Pillow images, arrays or pydicom data sets, in order, as a stream.

        An input that cannot be read gives a description with `error` set. Files that are not images give none.
        """
        found = find_images(inputs)
        files = tuple(map(str, [objects] if isinstance(objects, str | os.PathLike) else objects))
        options = Options(only, captions, force, allow_truncated, False, focus, decoding, prompt, files)
        return self.describe_cases(group_cases(found.sources, series), options, found.passed_over)

    def check_options(self, options: Options) -> None:
        if options.only == "concepts" and not self.cuis:
            raise UsageError(f"{self.folder.path}: this model has no concepts")
        if options.only != "concepts" and self.captioner:
            self.captioner.check(options)
        elif options.only == "caption" or (self.config.captioner is None and (options.focus or options.prompt)):
            raise UsageError(f"{self.folder.path}: this model writes no captions")

    def describe_cases(self, cases: Sequence[Case], options: Options, passed_over: int = 0) -> Iterator[Description]:
        self.check_options(options)
        return self._stream(cases, options, passed_over)

    def _stream(self, cases: Sequence[Case], options: Options, passed_over: int) -> Iterator[Description]:
        size = max(1, min(BATCH_SIZE, -(-len(cases) // WORKERS)))
        work = partial(self.describe_batch, options=options)
        batches: Iterable[list[Description | None]]
        if len(cases) <= 1:
            batches = [work(cases)]
        elif self._cluster:
            batches = self._cluster.describe(batched(cases, size), self.folder.fingerprint, options)
        else:
            batches = ordered_map(work, batched(cases, size))
        for batch in batches:
            passed_over += batch.count(None)
            yield from filter(None, batch)
        if passed_over:
            log.warning(
                "Passed over %s",
                "1 file that is not an image" if passed_over == 1 else f"{passed_over:,} files that are not images",
            )

    def _decode(self, case: Case, options: Options) -> _Decoded | None:
        description = Description(case.source.id, case.source.path, slices=len(case.members))
        pictures: list[Picture] = []
        failures: list[InputError] = []
        for sample in case.samples:
            try:
                pictures.append(read_image(sample, allow_truncated=options.allow_truncated))
            except NotAnImageError as error:
                if sample.path:
                    return None
                failures.append(error)
            except InputError as error:
                failures.append(error)
        for_objects, captioner = None, None if options.only == "concepts" else self.captioner
        if not failures and captioner and (objects := captioner.object_source(options.objects)):
            try:
                for_objects = objects.prepare(case.samples[len(pictures) // 2], pictures[len(pictures) // 2].pixels)
            except InputError as error:
                failures.append(error)
        if failures:
            description.error = str(failures[0])
            return _Decoded(description, [], None, False)
        informative = [picture for picture in pictures if not is_featureless(picture.pixels)]
        description.frame, description.frames = pictures[0].frame, pictures[0].frames
        if options.searchable:
            description.signature = signature(pictures[len(pictures) // 2].pixels)
        squares = [
            [branch.prepare(each.pixels) for branch in self.branches.values()] for each in informative or pictures
        ]
        return _Decoded(description, squares, pictures[0].stated_modality, not informative, for_objects)

    def _read(self, cases: Sequence[_Decoded]) -> dict[str, Reading]:
        """Runs each branch once. A series gets the mean over its samples, and the middle one's tokens."""
        counts = np.array([len(case.squares) for case in cases])
        readings = {}
        for number, (name, branch) in enumerate(self.branches.items()):
            reading = branch.read([sample[number] for case in cases for sample in case.squares])
            if counts.max() > 1:
                starts = counts.cumsum() - counts
                means = (np.stack([part.mean(0) for part in np.split(values, starts[1:])]) for values in reading[:-1])
                reading = Reading._make([*means, reading.tokens[starts + counts // 2]])
            readings[name] = reading
        return readings

    def concept_scores(self, readings: dict[str, Reading]) -> tuple[np.ndarray, np.ndarray]:
        """Scores and the choice among them, in the order of `cuis`."""
        scores, choices = [], []
        for number, member in enumerate(self._members):
            own = readings[member.name].scores
            scores.append(self._vocabulary.spread(number, own))
            choices.append(self._vocabulary.spread(number, choose(own, member.rule, member.cuis)))
        if self._members:
            joint, chosen = combine(scores, choices, self.config.combine, self.config.mean_rule, self._vocabulary.cuis)
        else:
            joint = next(iter(readings.values())).scores[:, :0]
            chosen = joint.astype(bool)
        for concept in self.config.taught:
            taught = probabilities(readings[concept.branch].embedding @ np.array(concept.weights) + concept.bias)
            joint, chosen = np.column_stack([joint, taught]), np.column_stack([chosen, taught >= 0.5])
        return joint, chosen

    def _add_concepts(self, cases: Sequence[_Decoded], readings: dict[str, Reading], force: bool) -> None:
        scores, chosen = self.concept_scores(readings)
        looks_in_domain = np.mean([reading.domain_margin for reading in readings.values()], 0) >= 0
        embedding = np.concatenate([reading.embedding for reading in readings.values()], 1)
        embedding /= np.linalg.norm(embedding, axis=1, keepdims=True) + 1e-12
        for row, (description, _, stated_modality, featureless, _) in enumerate(cases):
            stated_in_domain, description.note = obey_header(stated_modality, self.cuis, scores[row], chosen[row])
            description.in_domain = bool(looks_in_domain[row] if stated_in_domain is None else stated_in_domain)
            description.embedding = embedding[row]
            if featureless:
                description.in_domain, description.note = False, "the image is blank or noise"
            if description.in_domain or force:
                description.concepts = [
                    Concept(self.cuis[column], self.name_of(self.cuis[column]), round(float(scores[row, column]), 4))
                    for column in best_first(scores[row], chosen[row])
                ]

    def _add_captions(self, cases: Sequence[_Decoded], readings: dict[str, Reading], options: Options) -> None:
        descriptions = [case.description for case in cases]
        rows = [row for row, each in enumerate(descriptions) if each.in_domain or options.force]
        if not rows or self.captioner is None:
            return
        reading, chosen = readings[self.captioner.config.branch].rows(rows), [cases[row] for row in rows]
        concepts = [[concept.cui for concept in case.description.concepts] for case in chosen]
        modalities = [
            header_modality(case.stated_modality) or modality_of(cuis)
            for case, cuis in zip(chosen, concepts, strict=True)
        ]
        source = self.captioner.object_source(options.objects)
        objects = source.objects([case.for_objects for case in chosen]) if source else None
        seeds = [zlib.crc32(case.squares[0][0].tobytes()) for case in chosen]
        captions = self.captioner.write(reading, concepts, modalities, objects, seeds, options)
        for case, caption, word_logits in zip(chosen, captions, reading.word_logits, strict=True):
            case.description.caption, case.description.grounded = caption, options.captions == "grounded"
            if options.searchable:
                case.description.words = self.captioner.likely_words(word_logits)

    def describe_batch(self, cases: Sequence[Case], options: Options) -> list[Description | None]:
        """One result a case, on the calling thread; None for a file that is not an image."""
        decoded = [self._decode(case, options) for case in cases]
        if readable := [case for case in decoded if case and case.squares]:
            readings = self._read(readable)
            self._add_concepts(readable, readings, options.force)
            if options.only != "concepts":
                self._add_captions(readable, readings, options)
            if options.only == "caption":
                for case in readable:
                    case.description.concepts = []
        return [case.description if case else None for case in decoded]


def load(model: PathLike | None = None, device: str = "cpu", exact: bool = False, ray: str | None = None) -> Model:
    """Loads the starter, a model folder or a hub id. `exact` turns bfloat16 off; `ray` names a cluster to run on."""
    folder = open_folder(model)
    if ray:
        from radgloss.runtime.cluster import Cluster

        place = folder.path.resolve() if model and os.path.isdir(model) else model
        return Model(
            folder, OnnxEngine(folder, exact), Cluster(ray, partial(load, place, device, exact), device != "cpu")
        )
    if device == "cpu":
        return Model(folder, OnnxEngine(folder, exact))
    require_extra("train", f"device {device}", "torch", "timm")
    from radgloss.runtime.torch_engine import TorchEngine

    return Model(folder, TorchEngine(folder, device, exact))
