"""API routes for projects, rounds, exports and jobs."""

import flask
from flask import Blueprint, url_for
from spectree import Response

from annotator.jobs.records import Job, find_job
from annotator.projects.accounts import can_view_project
from annotator.projects.repository import list_projects
from annotator.review.project_status import project_status
from annotator.review.project_summary import summarize_project
from annotator.web.access import Role, require_role
from annotator.web.api import schemas
from annotator.web.api.specification import specification
from annotator.web.context import (
    API_PREFIX,
    create_project_blueprint,
    get_current_user,
    get_home,
    get_project,
)
from annotator.web.views import jobs

index_blueprint = Blueprint("api_index", __name__)
blueprint = create_project_blueprint("api_projects", __name__)

_JOB_URL = f"{API_PREFIX}/jobs/<job_id>"


def _serialize_job(job: Job) -> schemas.Job:
    fields = {"id", "kind", "status", "fraction", "result"}
    return schemas.Job(
        **job.model_dump(include=fields),
        is_active=job.is_active,
        message=str(jobs.serialize_job(job)["message"]),
        url=url_for(".get_job", job_id=job.id),
        download_url=url_for(".download_output", job_id=job.id) if job.download else None,
    )


@index_blueprint.get(f"{API_PREFIX}/openapi.json")
@require_role(Role.SIGNED_IN)
def get_specification() -> dict:
    return specification.spec


@index_blueprint.get(f"{API_PREFIX}/projects")
@require_role(Role.SIGNED_IN)
@specification.validate(resp=Response(HTTP_200=schemas.ProjectList), tags=["projects"])
def get_projects() -> schemas.ProjectList:
    """List the projects of the token's user."""
    home, user = get_home(), get_current_user()
    projects = [project for project in list_projects(home) if can_view_project(user, project)]
    return schemas.ProjectList([summarize_project(home, project) for project in projects])


@blueprint.get(f"{API_PREFIX}/status")
@require_role(Role.MEMBER)
@specification.validate(resp=Response(HTTP_200=schemas.ProjectStatus), tags=["projects"])
def get_status() -> schemas.ProjectStatus:
    """Read the project's counts and its next step."""
    return schemas.ProjectStatus(project_status(get_home(), get_project()))


@blueprint.post(f"{API_PREFIX}/rounds")
@require_role(Role.OWNER)
@specification.validate(
    resp=Response(HTTP_202=schemas.Job, HTTP_409=(schemas.Error, "A round is already running.")),
    tags=["jobs"],
)
def start_round(json: schemas.RoundRequest) -> tuple[schemas.Job, int]:
    """Start a round."""
    return _serialize_job(jobs.submit_user_job("round", json.model_dump())), 202


@blueprint.post(f"{API_PREFIX}/exports")
@require_role(Role.OWNER)
@specification.validate(resp=Response(HTTP_202=schemas.Job), tags=["jobs"])
def start_export(json: schemas.ExportRequest) -> tuple[schemas.Job, int]:
    """Start an export of the data set, as a ZIP archive."""
    return _serialize_job(jobs.submit_user_job("export", json.model_dump())), 202


@blueprint.get(_JOB_URL)
@require_role(Role.OWNER)
@specification.validate(resp=Response(HTTP_200=schemas.Job), tags=["jobs"])
def get_job(job_id: str) -> schemas.Job:
    """Read a job's progress and result."""
    return _serialize_job(find_job(get_home(), get_project(), job_id))


@blueprint.delete(_JOB_URL)
@require_role(Role.OWNER)
@specification.validate(resp=Response("HTTP_204"), tags=["jobs"])
def cancel_job(job_id: str) -> flask.Response:
    """Cancel an active job, or delete a finished export."""
    jobs.cancel_job(job_id)
    return flask.Response(status=204)


@blueprint.get(f"{_JOB_URL}/download")
@require_role(Role.OWNER)
@specification.validate(resp=Response(HTTP_200=(None, "The ZIP archive.")), tags=["jobs"])
def download_output(job_id: str) -> flask.Response:
    """Download a finished export."""
    return jobs.download_output(job_id)
