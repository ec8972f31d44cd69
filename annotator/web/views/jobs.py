"""Start, follow and cancel background jobs, and download their output."""

from flask import Response, abort, request, send_file, url_for
from flask.typing import ResponseReturnValue
from pydantic import BaseModel, JsonValue

from annotator.jobs.queue import get_model_job
from annotator.jobs.records import (
    Job,
    JobStatus,
    delete_job,
    find_job,
    get_output_path,
    list_jobs,
    request_cancellation,
)
from annotator.review.queue_statistics import get_latest_proposal_id
from annotator.rounds.dependencies import can_run_job
from annotator.storage.models import generate_key
from annotator.web.access import Role, require_role
from annotator.web.context import (
    create_project_blueprint,
    get_app_state,
    get_current_user,
    get_home,
    get_project,
)

blueprint = create_project_blueprint("jobs", __name__)

_NO_WORKER_MESSAGE = "Waiting for a worker (`annotator worker`)"


class JobRequest(BaseModel):
    kind: str
    parameters: dict[str, JsonValue] = {}


def serialize_job(job: Job) -> dict[str, object]:
    """Describe `job` without its parameters and result, which may name patients."""
    message = job.message
    if job.status == JobStatus.QUEUED:
        needs_worker = job.spec.needs_worker and not (
            get_app_state().has_worker and can_run_job(get_home(), get_project(), job.kind)
        )
        message = _NO_WORKER_MESSAGE if needs_worker else "Waiting to start"
    return job.model_dump(include={"id", "kind", "status", "fraction", "trigger"}) | {
        "title": job.spec.title,
        "message": message,
        "is_active": job.is_active,
        "uses_model": job.spec.uses_model,
        "download_url": job.download and url_for("jobs.download_output", job_id=job.id),
    }


def submit_user_job(kind: str, parameters: dict[str, JsonValue], job_id: str | None = None) -> Job:
    project = get_project()
    job = Job(
        id=job_id or generate_key(),
        kind=kind,
        project_key=project.key,
        parameters=parameters,
        user_name=get_current_user().name,
    )
    return get_app_state().dispatcher.submit(project, job)


@blueprint.post("/api/jobs")
@require_role(Role.OWNER)
def submit_job() -> ResponseReturnValue:
    job_request = JobRequest.model_validate_json(request.data)
    return serialize_job(submit_user_job(job_request.kind, job_request.parameters)), 202


@blueprint.get("/api/jobs")
@require_role(Role.OWNER)
def get_jobs() -> ResponseReturnValue:
    """List the active jobs, the model's last one, and the user's own."""
    return [
        serialize_job(job)
        for job in list_jobs(get_home(), get_project())
        if job.is_active or job.spec.uses_model or job.user_name == get_current_user().name
    ]


@blueprint.get("/api/jobs/<job_id>")
@require_role(Role.OWNER)
def get_job(job_id: str) -> ResponseReturnValue:
    job = find_job(get_home(), get_project(), job_id)
    return serialize_job(job) | {"result": job.result}


@blueprint.delete("/api/jobs/<job_id>")
@require_role(Role.OWNER)
def cancel_job(job_id: str) -> ResponseReturnValue:
    """Cancel an active job. A finished one is deleted, with its output."""
    job = find_job(get_home(), get_project(), job_id)
    if job.is_active:
        request_cancellation(get_home(), job)
    elif not job.spec.uses_model:  # the scheduler reads that one's outcome
        delete_job(get_home(), job)
    return {}


@blueprint.get("/jobs/<job_id>/download")
@require_role(Role.OWNER)
def download_output(job_id: str) -> Response:
    job = find_job(get_home(), get_project(), job_id)
    if job.download is None:
        abort(404, "This job has no file to download.")
    return send_file(
        get_output_path(get_home(), job),
        job.download.media_type,
        as_attachment=True,
        download_name=job.download.filename,
    )


@blueprint.get("/api/round")
@require_role(Role.MEMBER)
def get_round_status() -> ResponseReturnValue:
    """What a review page with a short queue polls. It takes no write lock."""
    job = get_model_job(get_home(), get_project())
    return {
        "job": serialize_job(job) if job and job.is_active else None,
        "latest_proposal": get_latest_proposal_id(get_home()),
    }
