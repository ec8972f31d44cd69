"""The upload page."""

from uuid import UUID

from flask import render_template, request
from flask.typing import ResponseReturnValue
from pydantic import ValidationError

from annotator.datasets.importing import uploads
from annotator.datasets.importing.job import ImportJob
from annotator.imaging.image_io import MAX_FILE_BYTES
from annotator.utils.errors import UserError
from annotator.web.access import Role, require_role
from annotator.web.context import create_project_blueprint, get_home, get_project
from annotator.web.views.jobs import serialize_job, submit_user_job

blueprint = create_project_blueprint("upload", __name__)


@blueprint.url_value_preprocessor
def allow_large_files(endpoint: str | None, _values: dict | None) -> None:
    if endpoint == "upload.receive_file":  # before the CSRF check looks at the body
        request.max_content_length = MAX_FILE_BYTES


@blueprint.get("/upload")
@require_role(Role.OWNER)
def show_page() -> str:
    uploads.discard_abandoned_uploads(get_home())
    return render_template("upload.html")


@blueprint.put("/api/uploads/<uuid:upload>/<any(photos, masks, patients):part>")
@require_role(Role.OWNER)
def receive_file(upload: UUID, part: uploads.UploadPart) -> ResponseReturnValue:
    uploads.store_upload_file(
        get_home(), get_project(), upload, part, request.args["name"], request.get_data()
    )
    return {}


@blueprint.post("/api/uploads/<uuid:upload>")
@require_role(Role.OWNER)
def finish_upload(upload: UUID) -> ResponseReturnValue:
    """Queue the import. The page follows the job, whose result is the import's report."""
    try:
        parameters = ImportJob.model_validate_json(request.data).model_dump(mode="json")
        return serialize_job(submit_user_job("import", parameters, upload.hex)), 202
    except ValidationError, UserError:
        uploads.cancel_upload(get_home(), get_project(), upload)
        raise


@blueprint.delete("/api/uploads/<uuid:upload>")
@require_role(Role.OWNER)
def cancel_upload(upload: UUID) -> ResponseReturnValue:
    uploads.cancel_upload(get_home(), get_project(), upload)
    return {}
