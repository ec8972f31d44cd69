"""A simulation's results and output files."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, fields
from pathlib import Path

from pydantic import BaseModel

from annotator.analysis.plots import plot_label_counts
from annotator.formats.tabular import write_table
from annotator.projects.output_directory import OutputDirectory

ACTIONS_FILENAME = "actions.csv"
LABELS_DIRECTORY = "labels"
SUMMARY_FILENAME = "summary.json"
PLOT_FILENAME = "labels-and-actions.svg"


@dataclass(frozen=True)
class Action:
    number: int
    round: int  # that made the proposal; 0 for a blank one or a draft model's
    photo: str
    action: str
    dice: float  # true, of the mask on screen after it
    labelled: int  # photos, after it


class RoundResult(BaseModel):
    number: int
    labels: int  # trained on
    proposed: int
    good: int  # proposals that reach the reviewer's Dice
    auc: float | None  # of the estimate as the round was published, over all its proposals
    rank_correlation: float | None  # of that estimate with the true Dice; Spearman's


class Milestone(BaseModel):
    share: float
    actions: int
    actions_per_label: float


class Simulation(BaseModel):
    reviewer: str = "simulated"
    policy: str
    tool: str
    accept_at: float
    error_rate: float
    seed: int
    photos: int  # files given
    seed_masks: int
    labels_gained: int  # a label counts for each byte-identical copy of its photo
    distinct_labels_gained: int
    labelled_share: float
    actions: int
    actions_by_kind: dict[str, int]
    actions_per_label: float | None
    label_dice: float | None
    milestones: list[Milestone]
    rounds: list[RoundResult]
    ended: str
    seconds: float  # of real time
    reviewer_seconds: float  # on the simulated clock, waiting included
    waiting_seconds: float  # with an empty queue
    waiting_share: float
    seed_stems: list[str]


def plot_simulation(result: Simulation, actions: Sequence[Action]) -> bytes:
    labelled = [result.seed_masks, *(action.labelled for action in actions)]
    round_starts = {action.round: action.number - 1 for action in reversed(actions) if action.round}
    return plot_label_counts(labelled, result.photos, round_starts)


def write_results(
    output_path: Path,
    result: Simulation,
    actions: Sequence[Action],
    labels: Iterable[tuple[str, bytes]],
) -> None:
    output_directory = OutputDirectory(output_path, patient_data=None)
    header = [field.name for field in fields(Action)]
    output_directory.write(SUMMARY_FILENAME, result.model_dump_json(indent=1).encode())
    output_directory.write(ACTIONS_FILENAME, write_table(header, map(astuple, actions)))
    output_directory.write(PLOT_FILENAME, plot_simulation(result, actions))
    (output_path / LABELS_DIRECTORY).mkdir(exist_ok=True)
    label_names = []
    for stem, content in labels:
        label_names.append(f"{LABELS_DIRECTORY}/{stem}.png")
        output_directory.write(label_names[-1], content)
    output_directory.remove_stale_files(
        [SUMMARY_FILENAME, ACTIONS_FILENAME, PLOT_FILENAME, *label_names]
    )
