"""The jobs that the model worker runs."""

from contextvars import ContextVar

from pydantic import Field, JsonValue

from annotator.jobs.handler import JobContext, JobHandler
from annotator.jobs.records import JobTrigger
from annotator.projects.modality import get_modality
from annotator.projects.presets import resolve_settings
from annotator.rounds.pipeline import acquire_round_lock, execute_round
from annotator.rounds.records import find_model_round
from annotator.rounds.round_plan import RoundPlan
from annotator.storage.garbage_collection import protect_from_gc
from annotator.storage.home import Home
from annotator.storage.models import Project
from learner.core.registry import DEFAULT_LEARNER
from learner.core.types import SINGLE_PROCESS, ProcessGroup

# Set by rank 0 of a worker that runs a job in several processes.
current_process_group = ContextVar[ProcessGroup]("process_group", default=SINGLE_PROCESS)


class RoundJob(JobHandler):
    learner: str = DEFAULT_LEARNER
    settings: dict[str, JsonValue] = Field(default_factory=dict)
    seed: int = Field(0, ge=0, lt=2**32)

    def check(self, home: Home, project: Project) -> None:
        resolve_settings(project, self.learner, self.settings)
        get_modality(project).check_round(self.learner)

    def run(self, context: JobContext) -> JsonValue:
        home, project = context.home, context.project
        is_automatic = context.job.trigger == JobTrigger.AUTOMATIC
        plan = RoundPlan(
            self.learner,
            resolve_settings(project, self.learner, self.settings),
            self.seed,
            current_process_group.get(),
            may_freeze_test_set=not is_automatic,
            is_automatic=is_automatic,
        )
        with acquire_round_lock(home, project):
            return {"round": execute_round(home, project, plan, context.progress)}


class ProposeJob(JobHandler):
    """Propose for new photos, with the model in use."""

    def run(self, context: JobContext) -> JsonValue:
        # Not at the top, because the server imports this module to validate a request.
        from annotator.rounds.photo_round import propose_for_new_photos

        home, project = context.home, context.project
        with acquire_round_lock(home, project), protect_from_gc(home):
            with home.read() as session:
                model_round = find_model_round(session, project)
            return {
                "proposed": propose_for_new_photos(home, project, model_round, context.progress)
            }
