"""Every kind of head, in the order in which they decide. A new one is added to AnyHead."""

from typing import get_args

from radgloss.heads.attribute import AttributeHead
from radgloss.heads.base import Head
from radgloss.heads.concepts import ConceptHead
from radgloss.heads.domain import DomainHead
from radgloss.heads.taught import TaughtHead
from radgloss.heads.words import WordHead

AnyHead = DomainHead | AttributeHead | ConceptHead | TaughtHead | WordHead
HEAD_KINDS: tuple[type[Head], ...] = get_args(AnyHead)
