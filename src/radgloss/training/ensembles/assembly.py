"""Writes the chosen members into one model folder."""

from collections.abc import Mapping
from pathlib import Path

from radgloss.heads.base import Head
from radgloss.heads.concepts import ConceptHead
from radgloss.heads.taught import TaughtHead
from radgloss.inference.branch import Branch
from radgloss.models.config import BranchConfig, ModelConfig
from radgloss.models.folder import ENCODER_FILES, copy_files, seal
from radgloss.training.ensembles.members import ModelMember, free_name
from radgloss.training.ensembles.search import Candidate


def _writes_captions(branch: Branch) -> bool:
    return bool((captioner := branch.folder.config.captioner) and captioner.branch == branch.config.name)


def assemble(folder: Path, members: Mapping[str, ModelMember], best: Candidate, name: str = "ensemble") -> None:
    """The first model that has a captioner gives it. Its branch comes along, if only for that."""
    every = [(member, branch) for member, own in members.items() for branch in own.branches]
    writer = next((branch for _, branch in every if _writes_captions(branch)), None)
    kept = [(member, branch) for member, branch in every if member in best.members or branch is writer]
    weights = dict(zip(best.members, best.weights, strict=False))
    voting = (branch.config for member, branch in kept if member in best.members)
    known = {cui for config in voting for head in config.heads_of(ConceptHead) for cui in head.labels}
    configs, encoders, names, captioner = dict[str, BranchConfig](), dict[str, str](), dict[str, str](), None
    for member, branch in kept:
        own = free_name(member if len(members[member].branches) == 1 else f"{member}-{len(configs) + 1}", configs)
        copy_files(branch.folder, branch.config.name, folder / own, lambda file: file not in ENCODER_FILES)
        if (encoder := encoders.setdefault(branch.fingerprint, own)) == own:
            copy_files(branch.folder, branch.config.encoder_folder, folder / own, ENCODER_FILES.__contains__)
        place = {"member": member, "weight": weights.get(member, 1.0)}
        heads: list[Head] = [
            head.model_copy(update=place) if isinstance(head, ConceptHead) else head
            for head in branch.config.heads
            if not (isinstance(head, TaughtHead) and head.name in known)
        ]
        known |= {head.name for head in heads}
        shared = None if encoder == own else encoder
        changes = {"name": own, "heads": heads, "votes": member in best.members, "encoder_in": shared}
        configs[own], names = branch.config.model_copy(update=changes), names | branch.folder.config.names
        if branch is writer and branch.folder.config.captioner:
            copy_files(branch.folder, "captioner", folder / "captioner")
            captioner = branch.folder.config.captioner.model_copy(update={"branch": own})
    config = ModelConfig(
        name=name,
        branches=list(configs.values()),
        combination=best.combination,
        names=names,
        captioner=captioner,
        borrows_domain_check=any(branch.folder.config.borrows_domain_check for _, branch in kept),
    )
    seal(folder, config)
