"""Resolve the verdicts on one proposal to its outcome."""

from collections.abc import Sequence
from dataclasses import dataclass

from annotator.imaging.masks import compute_stored_dice
from annotator.review.precedence import Authority, can_displace, get_verdict_authority
from annotator.storage.home import Home
from annotator.storage.models import (
    Decision,
    Origin,
    Proposal,
    ProposalState,
    Verdict,
    VerdictSource,
)
from learner.acquisition.candidate_masks import SIMILARITY_DICE_THRESHOLD


@dataclass(frozen=True)
class Outcome:
    state: ProposalState  # `OPEN` if more verdicts are needed
    agreed: Verdict | None = None  # the verdict whose mask may become the label
    escalated_verdicts: Sequence[Verdict] = ()  # acceptances of a repair that needs more readers


def _build_agreed_outcome(proposal: Proposal, verdict: Verdict) -> Outcome:
    is_unchanged = verdict.mask_id == proposal.mask_id
    return Outcome(ProposalState.ACCEPTED if is_unchanged else ProposalState.CORRECTED, verdict)


def _resolve_late_votes(proposal: Proposal, votes: Sequence[Verdict]) -> Verdict | None:
    """Apply `precedence` to acceptances that came after the proposal was resolved.

    Returns the vote that prevails, or None if there are no such acceptances or they are a dispute.
    """
    ordered = sorted(votes, key=lambda vote: vote.id)
    deciding_votes = ordered[: proposal.required_verdicts]
    late_votes = ordered[proposal.required_verdicts :]
    if not late_votes or any(vote.decision != Decision.ACCEPT for vote in votes):
        return None
    if len({vote.mask.sha256 for vote in deciding_votes}) > 1:
        return None
    current = deciding_votes[-1]
    for vote in late_votes:
        authority = get_verdict_authority(proposal, vote.mask)
        if authority == Authority.ACCEPTED:
            continue
        # A repair from any other source was made without seeing the label, so it is a dispute.
        is_revision = vote.source == VerdictSource.PAGE and proposal.required_verdicts == 1
        if is_revision and can_displace(authority, get_verdict_authority(proposal, current.mask)):
            current = vote
        elif vote.mask.sha256 != current.mask.sha256:
            return None
    return current


def resolve_consensus(
    home: Home, proposal: Proposal, votes: Sequence[Verdict], ruling: Verdict | None
) -> Outcome:
    """`votes` has each reader's latest verdict. An adjudicator's `ruling` overrides them."""
    if ruling:
        is_accepted = ruling.decision == Decision.ACCEPT
        return (
            _build_agreed_outcome(proposal, ruling)
            if is_accepted
            else Outcome(ProposalState.REJECTED)
        )
    if len(votes) < proposal.required_verdicts:
        return Outcome(ProposalState.OPEN)
    acceptances = [vote for vote in votes if vote.decision == Decision.ACCEPT]
    mask_hashes = {vote.mask.sha256 for vote in acceptances}
    if not acceptances:
        return Outcome(ProposalState.REJECTED)
    if len(mask_hashes) == 1 and len(acceptances) == len(votes):
        return _build_agreed_outcome(proposal, acceptances[-1])
    if deciding_vote := _resolve_late_votes(proposal, votes):
        return _build_agreed_outcome(proposal, deciding_vote)
    if (
        len(mask_hashes) == 1
        and acceptances[0].mask_id != proposal.mask_id
        and not proposal.parent_id
    ):
        # No reader accepted the proposed mask, and there is one repair.
        if len(acceptances) >= proposal.required_verdicts:
            return _build_agreed_outcome(proposal, acceptances[-1])
        return Outcome(ProposalState.CORRECTED, escalated_verdicts=acceptances)
    if proposal.mask.origin == Origin.BLANK and len(acceptances) == len(votes):
        # Independent masks are never identical. If all are similar, select the medoid.
        dice = [
            [compute_stored_dice(home, a.mask.sha256, b.mask.sha256) for b in acceptances]
            for a in acceptances
        ]
        if min(map(min, dice)) >= SIMILARITY_DICE_THRESHOLD:
            return _build_agreed_outcome(proposal, acceptances[dice.index(max(dice, key=sum))])
    return Outcome(ProposalState.DISPUTED)
