"""Link a project to its Label Studio projects, and each remote task to its proposal."""

from collections.abc import Sequence

from sqlalchemy import func, select
from sqlalchemy.orm import Session, joinedload

from annotator.datasets.importing import Diagnostic
from annotator.formats.label_studio import (
    FAILED_CRITERIA_CONTROL,
    PROPOSAL_KEY,
    build_labelling_config,
    escape_config_value,
)
from annotator.labelstudio.client import LabelStudioClient, RemoteProject, TaskSummary
from annotator.labelstudio.options import SyncReport
from annotator.projects import pseudonyms
from annotator.projects.redaction import REDACTION_EVENT_TYPES
from annotator.storage.blob_store import hash_bytes
from annotator.storage.home import Home
from annotator.storage.models import (
    Event,
    EventType,
    LabelStudioLink,
    Project,
    Proposal,
    RemoteTask,
    Verdict,
)
from annotator.utils.errors import ConflictError

MODEL_VERSION = (
    "annotator"  # Label Studio shows only the predictions of a project's `model_version`
)


def _compute_signature(project: Project) -> str:
    return f"annotator:{pseudonyms.compute_keyed_hash(project, 'Label Studio', 12)}"


def find_links(
    home: Home, project: Project, url: str, remotes: Sequence[RemoteProject]
) -> list[tuple[LabelStudioLink, RemoteProject]]:
    """Return the links to `remotes`, even under an old URL. An unsaved link has no id."""
    with home.read() as session:
        links = session.scalars(
            select(LabelStudioLink).where(LabelStudioLink.project_id == project.id)
        )
        stored = {(link.remote_id, link.remote_created): link for link in links}
    linked_projects = [
        (stored[key], remote)
        for remote in remotes
        if (key := (remote.id, remote.created_at)) in stored
    ]
    signed_remotes = [
        remote for remote in remotes if _compute_signature(project) in (remote.description or "")
    ]
    if signed_remotes and all(
        link.adopted for link, _ in linked_projects
    ):  # a sync was killed before it saved
        linked_projects.append((create_link(project, url, signed_remotes[0]), signed_remotes[0]))
    return linked_projects


def create_link(
    project: Project, url: str, remote: RemoteProject, adopted: bool = False
) -> LabelStudioLink:
    return LabelStudioLink(
        project_id=project.id,
        url=url,
        remote_id=remote.id,
        remote_created=remote.created_at,
        adopted=adopted,
        class_revision=project.class_revision,
    )


def create_remote(
    client: LabelStudioClient, project: Project
) -> tuple[LabelStudioLink, RemoteProject]:
    config = build_labelling_config(project.classes, project.criteria)
    remote = client.create_project(
        title=f"{project.name[:38]} (annotator)",
        description=f"Proposals to review. {_compute_signature(project)}",
        label_config=config,
        maximum_annotations=project.readers,
        show_collab_predictions=True,
    )
    link = create_link(project, client.url, remote)
    link.config = config
    return link, remote


def update_remote(
    client: LabelStudioClient,
    project: Project,
    link: LabelStudioLink,
    remote: RemoteProject,
    report: SyncReport,
) -> None:
    """Update the reader count, and the labelling config only if the local one has changed."""
    if remote.maximum_annotations != project.readers:
        client.update_project(remote.id, maximum_annotations=project.readers)
    if (config := build_labelling_config(project.classes, project.criteria)) != link.config:
        if not client.update_project(remote.id, label_config=config):
            _update_config_in_part(client, project, remote, report)
        link.config = config


def _update_config_in_part(
    client: LabelStudioClient, project: Project, remote: RemoteProject, report: SyncReport
) -> None:
    """The server refuses to drop a label or a choice that an annotation uses, so keep those."""
    current_labels = {*map(escape_config_value, project.classes)}
    former_labels = sorted(set(remote.labels) - current_labels)

    def update_config(criteria: Sequence[str]) -> bool:
        config = build_labelling_config(project.classes, criteria, former_labels)
        return client.update_project(remote.id, label_config=config)

    if former_labels and update_config(project.criteria):
        return
    reason = "it keeps the old criteria, because rejections there name a removed one"
    report.notes.append(Diagnostic("Label Studio", reason))
    old_criteria = (remote.parsed_label_config or {}).get(FAILED_CRITERIA_CONTROL, {})
    if current_labels != set(remote.labels) and not update_config(old_criteria.get("labels", [])):
        raise ConflictError(
            "Label Studio project",
            "Label Studio refuses the changed classes, because its annotations use a control that "
            "was added there. Delete those regions, then sync again.",
        )


def get_local_revision(session: Session, project: Project) -> str:
    """Return a value that changes whenever a push may be needed."""
    withdrawals = (
        EventType.ERASED,
        EventType.SET_ASIDE,
        EventType.RESTORED,
        *REDACTION_EVENT_TYPES,
    )
    queries = [
        select(Project.pending, Project.readers, Project.criteria, Project.classes).where(
            Project.id == project.id
        ),
        select(func.max(Proposal.id)).where(Proposal.project_id == project.id),
        select(func.max(Verdict.id)),
        select(func.max(Event.id)).where(Event.kind.in_(withdrawals)),
    ]
    return repr([tuple(session.execute(query).one()) for query in queries])


def compute_sync_hash(
    local_revision: str, change_token: str, task_count: int | None, url: str
) -> str:
    return hash_bytes(f"{local_revision} {change_token} {task_count} {url}".encode())


def get_task_marker(project: Project, proposal: Proposal) -> str:
    """Identify `proposal`. It includes hashes, as a home restored from a backup reuses ids."""
    mask_hash = pseudonyms.compute_keyed_hash(project, proposal.mask.sha256, 8)
    return f"{pseudonyms.hash_image(project, proposal.image.sha256)} {proposal.id} {mask_hash}"


def get_image_pseudonym(task: TaskSummary) -> str:
    """Return the image's pseudonym, or "" if the sync did not create `task`."""
    return str(task.data.get(PROPOSAL_KEY, "")).partition(" ")[0]


def load_remote_tasks(session: Session, link: LabelStudioLink) -> dict[int, RemoteTask]:
    rows = session.scalars(select(RemoteTask).where(RemoteTask.link_id == link.id))
    return {row.task_id: row for row in rows}


def reconcile_tasks(
    session: Session, project: Project, link: LabelStudioLink, tasks: Sequence[TaskSummary]
) -> None:
    """Record the tasks that a killed sync created, and detect reuse of a deleted task's id."""
    stored = load_remote_tasks(session, link)
    for task in tasks:
        marker = str(task.data.get(PROPOSAL_KEY, ""))
        if row := stored.get(task.id):
            if row.identity == (task.created_at if link.adopted else marker):
                continue
            _mark_deleted(session, row)
        proposal_id = marker.partition(" ")[2].partition(" ")[0]
        if link.adopted or not (
            proposal_id.isascii() and proposal_id.isdigit() and len(proposal_id) < 10
        ):
            continue
        eager_loads = [joinedload(Proposal.image), joinedload(Proposal.mask)]
        proposal = session.get(Proposal, int(proposal_id), options=eager_loads)
        if (
            proposal
            and proposal.project_id == project.id
            and get_task_marker(project, proposal) == marker
        ):
            record_task(session, project, link, task.id, proposal)


def _mark_deleted(session: Session, row: RemoteTask) -> None:
    """Give `row` a negative task id, so that it is handled like any deleted task."""
    min_id_query = select(func.min(RemoteTask.task_id)).where(RemoteTask.link_id == row.link_id)
    row.task_id = min(session.scalar(min_id_query) or 0, 0) - 1
    session.flush()


def record_task(
    session: Session, project: Project, link: LabelStudioLink, task_id: int, proposal: Proposal
) -> None:
    if existing := session.get(RemoteTask, (link.id, task_id)):
        _mark_deleted(session, existing)
    session.add(
        RemoteTask(
            link_id=link.id,
            task_id=task_id,
            identity=get_task_marker(project, proposal),
            image_id=proposal.image_id,
            proposal_id=proposal.id,
            class_revision=project.class_revision,
        )
    )
