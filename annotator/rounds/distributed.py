"""A round in several processes: rank 0 broadcasts commands, and every rank runs each one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import BaseModel, JsonValue, TypeAdapter

from annotator.projects.presets import resolve_settings
from annotator.rounds.dependencies import require_train_extra
from annotator.rounds.learner_factory import TrainingSpec, create_learner, fit_from_spec
from annotator.rounds.publishing import ProposalSource
from annotator.rounds.resume import TrainingAttempt, get_checkpoint_directory
from annotator.rounds.streaming import ProposalStream
from annotator.storage.garbage_collection import protect_from_gc
from annotator.storage.home import Home
from annotator.storage.models import Project, Round
from learner.core.types import (
    SINGLE_PROCESS,
    Learner,
    ProcessGroup,
    Progress,
    TrainingContext,
    ignore_progress,
)


class _TrainCommand(BaseModel):
    learner: str
    settings: dict[str, JsonValue]
    spec: TrainingSpec
    checkpoint: str  # within the cache, which each machine may mount elsewhere


class _ProposeCommand(BaseModel):
    round_id: int
    model_round_id: int
    image_ids: list[int]


_COMMAND_ADAPTER = TypeAdapter[_TrainCommand | _ProposeCommand](_TrainCommand | _ProposeCommand)


def train_distributed(
    home: Home,
    process_group: ProcessGroup,
    learner_name: str,
    learner: Learner,
    attempt: TrainingAttempt,
    progress: Progress,
) -> None:
    """Train `learner` in every process of `process_group`. Only rank 0 calls this."""
    if process_group.world_size > 1:
        command = _TrainCommand(
            learner=learner_name,
            settings=learner.settings.model_dump(),
            spec=attempt.spec,
            checkpoint=attempt.checkpoint.name,
        )
        process_group.gather(command.model_dump_json().encode())
    fit_from_spec(
        home, learner, attempt.spec, progress, TrainingContext(process_group, attempt.checkpoint)
    )


def propose_distributed(
    stream: ProposalStream, process_group: ProcessGroup, progress: Progress
) -> int:
    """Shard the photos over the processes, each of which publishes its own proposals.

    Returns the number that all of them published. Only rank 0 calls this.
    """
    if process_group.world_size == 1:
        return stream.publish_remaining(progress)
    image_ids = stream.list_remaining_ids()
    command = _ProposeCommand(
        round_id=stream.source.round.id,
        model_round_id=stream.source.model_round.id,
        image_ids=image_ids,
    )
    process_group.gather(command.model_dump_json().encode())
    shard_count = stream.publish(process_group.shard(image_ids), progress)
    published_count = sum(map(int, process_group.gather(str(shard_count).encode())))
    return published_count + stream.publish_remaining(progress, attempted_ids=set(image_ids))


@contextmanager
def distributed_context(home: Home, project: Project) -> Iterator[ProcessGroup | None]:
    """Yield the process group on rank 0. Other ranks run the worker loop, then yield None."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield SINGLE_PROCESS
        return
    require_train_extra()
    from learner.runtime.distributed import init_process_group

    with init_process_group() as process_group:
        if process_group.rank:
            with protect_from_gc(home):
                _run_worker_loop(home, project, process_group)
            yield None
        else:
            yield process_group
            process_group.gather(b"")  # ends the workers' loops


def _receive_command(process_group: ProcessGroup) -> bytes:
    try:
        return process_group.gather(b"")[0]
    except RuntimeError:
        return b""  # rank 0 has exited, and has reported the error


def _run_worker_loop(home: Home, project: Project, process_group: ProcessGroup) -> None:
    while message := _receive_command(process_group):
        match _COMMAND_ADAPTER.validate_json(message):
            case _TrainCommand() as command:
                settings = resolve_settings(project, command.learner, command.settings)
                learner = create_learner(home, project, command.learner, settings)
                checkpoint = get_checkpoint_directory(home) / command.checkpoint
                context = TrainingContext(process_group, checkpoint)
                fit_from_spec(home, learner, command.spec, ignore_progress, context)
            case _ProposeCommand() as command:
                with home.read() as session:
                    source = ProposalSource(
                        session.get_one(Round, command.round_id),
                        session.get_one(Round, command.model_round_id),
                    )
                stream = ProposalStream(home, project, source)
                count = stream.publish(process_group.shard(command.image_ids), ignore_progress)
                process_group.gather(str(count).encode())
