"""A loaded model: images in, descriptions out."""

import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from radgloss.cases.grouping import group_cases
from radgloss.cases.reader import read_case
from radgloss.cases.series import CaseFiles
from radgloss.cases.sources import find_images
from radgloss.engines.graphs import Engine, Graph, OnnxEngine
from radgloss.errors import InputError, UsageError, require_extra
from radgloss.heads.words import WordHead
from radgloss.inference.branch import Branch, Reading
from radgloss.inference.interpreter import Interpreter
from radgloss.models.folder import ModelFolder, open_folder
from radgloss.models.options import Captions, Method, Only, Options
from radgloss.ontology.attributes import ONTOLOGY
from radgloss.preprocessing.signature import signature
from radgloss.preprocessing.steps import is_featureless
from radgloss.progress import log
from radgloss.schema import Case, Description, Encoding
from radgloss.storage.files import PathLike, text_digest
from radgloss.threads import WORKERS, batched, ordered_map

if TYPE_CHECKING:
    from radgloss.captions.free import Captioner
    from radgloss.engines.cluster import Cluster

BATCH_SIZE = 16


class _Prepared(NamedTuple):
    """A case with its full-size pixels already let go."""

    description: Description
    squares: dict[str, list[np.ndarray]]  # by encoder, one a picture
    for_objects: Any = None
    picture: np.ndarray | None = None  # for a vision-language model


class Model:
    """A model that is ready to describe images. `radgloss.load` gives one, and threads may share it.

    Attributes:
        cuis: The concepts that it knows.
        labels: The yes-or-no attributes that a user has taught it.
        config: Its folder's config.json.
    """

    def __init__(self, folder: ModelFolder, engine: Engine, cluster: Cluster | None = None) -> None:
        self.folder, self.config, self._engine, self._cluster = folder, folder.config, engine, cluster
        self.interpreter = Interpreter(folder, engine)
        self.branches = self.interpreter.branches
        self.labels, self.cuis = self.interpreter.labels, self.interpreter.cuis

    @cached_property
    def captioner(self) -> Captioner | None:
        from radgloss.captions.free import Captioner

        return Captioner(self.folder, self._engine) if self.config.captioner else None

    @property
    def fingerprint(self) -> str:
        """Changes with anything that could change a description, the starter that it borrows from included."""
        return text_digest([branch.folder.fingerprint for branch in self.interpreter.branches_for(Options())])

    def name_of(self, cui: str) -> str:
        """A concept's name, or its CUI where the model has none."""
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
        panels: bool = False,
        identifiers: bool = False,
        probabilities: bool = False,
        tta: bool = False,
        candidates: int = 0,
    ) -> Iterator[Description]:
        """Describes images, in order, as a stream.

        Args:
            inputs: One or several of: paths, folders, archives, URLs, bytes, Pillow images, arrays, pydicom data sets.
            only: Leaves out the caption, or the concepts.
            captions: "grounded" are written from the attributes; "free" are decoded, for competitions.
            force: Describes images outside the model's domain too.
            allow_truncated: Reads what there is of a cut-off file.
            series: Gives one description a DICOM series.
            focus: A CUI to steer the caption toward.
            decoding: How a free caption is searched for, in place of the model's own way.
            prompt: The instruction for a language model's free caption.
            objects: VinVL's files, for a captioner that was trained on them.
            panels: Gives one description for each panel of a compound figure.
            identifiers: Adds DICOM's UIDs, the patient's id and a series' files.
            probabilities: Adds every concept's probability.
            tta: Averages each picture with its mirror image and its middle, at three times the cost.
            candidates: Adds up to this many of the best free captions.

        Returns:
            One description a case, with `error` set if it cannot be read. Stray files in a folder give none.

        Raises:
            RadglossError: The model cannot do what the options ask, or a URL cannot be listed.
        """
        found = find_images(inputs)
        files = tuple(map(str, [objects] if isinstance(objects, str | os.PathLike) else objects))
        options = Options(only, captions, force, allow_truncated, False, focus, decoding, prompt, files, identifiers)
        options = replace(options, probabilities=probabilities, tta=tta, candidates=candidates)
        return self.describe_cases(group_cases(found.sources, series, panels), options, found.passed_over)

    def check_options(self, options: Options) -> None:
        """Raises what describing would, before any image is read."""
        kind, path = options.caption_kind, self.folder.path
        if (options.only == "concepts" or options.probabilities) and not self.cuis:
            raise UsageError(f"{path}: this model has no concepts")
        if kind == "free" and self.captioner:
            self.captioner.check(options)
        elif kind and not self.interpreter.writes_captions:
            if options.only or options.focus or options.prompt:
                raise UsageError(f"{path}: this model writes no captions")
        elif kind == "free":
            raise UsageError(f"{path}: this model writes only grounded captions")
        elif kind:
            self._check_grounded(options)

    def _check_grounded(self, options: Options) -> None:
        if options.decoding not in (None, "beam"):
            raise UsageError("grounded captions are not decoded; add --captions free")
        if options.focus not in (None, *self.cuis, *(each.cui for each in ONTOLOGY["organs"].values.values())):
            raise UsageError(f"{self.folder.path}: its captioner does not know {options.focus}")
        if options.prompt is not None or options.objects:
            if self.captioner:
                self.captioner.check(options)
            log.warning("--prompt and --objects change only free captions; add --captions free")

    def describe_cases(
        self, cases: Sequence[CaseFiles], options: Options, passed_over: int = 0
    ) -> Iterator[Description]:
        self.check_options(options)
        return self._stream(cases, options, passed_over)

    def _stream(self, cases: Sequence[CaseFiles], options: Options, passed_over: int) -> Iterator[Description]:
        size = max(1, min(BATCH_SIZE, -(-len(cases) // WORKERS)))
        batches: Iterable[list[Description | None]]
        if len(cases) <= 1:
            batches = [self.describe_batch(cases, options)]
        elif self._cluster:
            batches = self._cluster.describe(batched(cases, size), self.fingerprint, options)
        else:
            self._encoders(options)  # compiles them once, before the threads start
            batches = ordered_map(partial(self.describe_batch, options=options), batched(cases, size))
        for batch in batches:
            passed_over += batch.count(None)
            yield from filter(None, batch)
        if passed_over:
            files = "1 file that is not an image" if passed_over == 1 else f"{passed_over:,} files that are not images"
            log.warning("Passed over %s", files)

    def _encoders(self, options: Options) -> dict[str, tuple[Branch, Graph]]:
        """By fingerprint, so that each runs once. A language model reads its branch's tokens too."""
        captioner = self.config.captioner if options.caption_kind == "free" else None
        reader = self.branches[captioner.branch] if captioner and captioner.language else None
        branches = (each for each in self.interpreter.branches_for(options) if each is not reader)
        encoders = {branch.fingerprint: (branch, branch.encoder) for branch in branches}
        return encoders | ({reader.fingerprint: (reader, reader.encoder_with_tokens)} if reader else {})

    def _prepare(self, case: Case, options: Options) -> _Prepared:
        description = Description(case.id, case.path, error=case.error, page=case.page, box=case.box)
        if case.error:
            return _Prepared(description, {})
        middle, captioner = case.pictures[len(case.pictures) // 2], options.caption_kind == "free" and self.captioner
        try:
            source = captioner and captioner.object_source(options.objects)
            for_objects = source.prepare(case.path or case.id, middle) if source else None
        except InputError as error:
            description.error = str(error)
            return _Prepared(description, {})
        informative = [picture for picture in case.pictures if not is_featureless(picture.pixels)]
        description.frame, description.frames, description.slices = middle.frame, middle.frames, middle.slices
        if options.identifiers:
            description = replace(description, **middle.identifiers, files=case.files)
        description.encoding = Encoding(
            middle.header, not informative, signature(middle.pixels) if options.searchable else None
        )
        description.encoding.places = [picture.slice for picture in informative or case.pictures]
        squares = {
            key: [branch.prepare(picture.pixels) for picture in informative or case.pictures]
            for key, (branch, _) in self._encoders(options).items()
        }
        reads_pictures = captioner and captioner.config.vision_language
        return _Prepared(description, squares, for_objects, middle.pixels if reads_pictures else None)

    def _encode(self, cases: Sequence[_Prepared], options: Options) -> np.ndarray:
        """Fills in the features. Returns the tokens of each case's middle picture, if a language model reads them."""
        tokens = np.zeros((len(cases), 0))
        for key, (branch, graph) in self._encoders(options).items():
            encode = branch.encode_views if options.tta else branch.encode
            outputs = encode([square for case in cases for square in case.squares[key]], graph)
            ends = (counts := np.array([len(case.squares[key]) for case in cases])).cumsum()
            for case, features in zip(cases, np.split(outputs["features"], ends[:-1]), strict=True):
                assert case.description.encoding
                case.description.encoding.features[key] = features
            tokens = outputs["tokens"][ends - counts + counts // 2] if "tokens" in outputs else tokens
        return tokens

    def _add_free_captions(
        self, cases: Sequence[_Prepared], reading: Reading, tokens: np.ndarray, options: Options
    ) -> None:
        from radgloss.captions.writers import DecoderInputs

        rows = [row for row, case in enumerate(cases) if case.description.in_domain or options.force]
        if not rows or not self.captioner:
            return
        source, chosen = self.captioner.object_source(options.objects), [cases[row] for row in rows]
        objects = source.objects([case.for_objects for case in chosen]) if source else None
        seeds = [
            zlib.crc32(case.squares[next(iter(self.branches.values())).fingerprint][0].tobytes()) for case in chosen
        ]
        pictures = [case.picture for case in chosen if case.picture is not None]
        inputs = DecoderInputs(reading.embedding[rows], tokens[rows], objects, options.prompt, seeds, pictures)
        descriptions, evidence = [case.description for case in chosen], reading.votes_of(WordHead)[0].scores[rows]
        for description, captions in zip(
            descriptions, self.captioner.write(descriptions, evidence, inputs, options), strict=True
        ):
            description.caption, description.candidates = captions[0], captions[: options.candidates] or None

    def interpret(self, descriptions: Sequence[Description], options: Options) -> dict[str, Reading]:
        """Fills in descriptions from their encodings alone."""
        return self.interpreter.interpret(descriptions, options)

    def describe_batch(self, cases: Sequence[CaseFiles], options: Options) -> list[Description | None]:
        """One result a case, on the calling thread; None for a stray file that is not an image."""
        read = (read_case(files, options.allow_truncated) for files in cases)
        prepared = [self._prepare(case, options) if case else None for case in read]
        for files, case in zip(cases, prepared, strict=True) if options.searchable else ():
            if case and case.description.encoding:
                case.description.encoding.digest = files.source.digest()
        if readable := [case for case in prepared if case and case.squares]:
            tokens = self._encode(readable, options)
            readings = self.interpret([case.description for case in readable], options)
            if options.caption_kind == "free" and self.config.captioner:
                self._add_free_captions(readable, readings[self.config.captioner.branch], tokens, options)
            for case in readable if options.only == "caption" else ():
                case.description.concepts = []
        return [case.description if case else None for case in prepared]


def load(model: PathLike | None = None, device: str = "cpu", exact: bool = False, ray: str | None = None) -> Model:
    """Loads a model.

    Args:
        model: A model folder, or "hf:OWNER/NAME" for one on the hub. By default, the starter.
        device: "cpu", or "cuda" for a model that has PyTorch weights.
        exact: Never computes in bfloat16.
        ray: The address of a Ray cluster to describe on; "local" starts one.

    Returns:
        The model.

    Raises:
        RadglossError: The folder is missing, damaged or of a later format, or the device cannot run it.
    """
    folder = open_folder(model)
    if ray:
        from radgloss.engines.cluster import Cluster

        place = folder.path.resolve() if model and os.path.isdir(model) else model
        cluster = Cluster(ray, partial(load, place, device, exact), device != "cpu")
        return Model(folder, OnnxEngine(folder, exact), cluster)
    if device == "cpu":
        return Model(folder, OnnxEngine(folder, exact))
    require_extra("train", f"device {device}", "torch", "timm")
    from radgloss.engines.pytorch import TorchEngine

    return Model(folder, TorchEngine(folder, device, exact))
