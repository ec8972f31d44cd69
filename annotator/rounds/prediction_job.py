"""The job that proposes a mask for one photo while a client waits. It takes no round lock."""

from typing import ClassVar

from pydantic import Field, JsonValue

from annotator.jobs.handler import JobContext, JobHandler
from annotator.jobs.priority import PauseRequester
from annotator.projects.modality import Capability, require_capability
from annotator.rounds.records import find_model_round
from annotator.storage.garbage_collection import protect_from_gc
from annotator.storage.home import Home
from annotator.storage.models import Project
from learner.core.types import Predictor


class PredictJob(JobHandler):
    image_id: int = Field(ge=0, lt=2**63)

    # The last model of each project, by project key, with the values that identify it.
    _learners: ClassVar[dict[str, tuple[tuple, Predictor]]] = {}

    def check(self, home: Home, project: Project) -> None:
        require_capability(project, Capability.SINGLE_PREDICTION)
        with home.read() as session:
            find_model_round(session, project)

    def run(self, context: JobContext) -> JsonValue:
        # Not at the top, because the server imports this module to validate a request.
        from annotator.rounds.publishing import ProposalSource
        from annotator.rounds.streaming import ProposalStream

        home, project = context.home, context.project
        with home.read() as session:
            model_round = find_model_round(session, project)
        stream = ProposalStream(home, project, ProposalSource(model_round, model_round))
        model_key = (model_round.id, model_round.model_sha256, project.class_version)
        cached_key, cached_learner = self._learners.pop(project.key, (None, None))
        if cached_key == model_key:
            stream.learner = cached_learner
        with PauseRequester(home).pause_model_work(), protect_from_gc(home):
            proposed_count = stream.publish([self.image_id], context.progress)
        if stream.learner:
            self._learners[project.key] = model_key, stream.learner
        if stream.read_error:
            raise stream.read_error
        return {"proposed": proposed_count}
