"""The parameters of a simulation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from annotator.datasets.importing import ImportOptions

type RepairTool = Literal["strokes", "box"]


@dataclass(frozen=True)
class SimulationConfig:
    seed_masks: int = 0
    until: float = 0.95
    policy: Literal["annotator", "deepskin"] = "annotator"
    accept_at: float = 0.8
    error_rate: float = 0.0
    rounds: int = 12  # at most
    seed: int = 0
    preset: str = "wound"
    classes: Sequence[str] | None = None
    learner: str = "quick"
    settings: Mapping[str, object] = field(default_factory=dict)
    import_options: ImportOptions = field(default_factory=ImportOptions)
    verdict_seconds: float = 3.0
    gesture_seconds: float = 6.0
    # False: the reviewer waits for each round, so the actions do not depend on the machine's speed.
    concurrent: bool = True
    tool: RepairTool = "strokes"
