"""API routes that upload a photo and return its mask."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import flask
from flask import abort, request, url_for
from flask.typing import ResponseReturnValue
from spectree import Response

from annotator.analysis.measurement.wounds import measure_photo_mask
from annotator.analysis.photo_masks import PhotoMask, PredictionPendingError, get_photo_mask
from annotator.datasets.importing import ImportOptions
from annotator.datasets.importing.single_photo import import_photo
from annotator.imaging.image_io import MAX_FILE_BYTES
from annotator.web.access import Role, require_role
from annotator.web.api import schemas
from annotator.web.api.specification import specification
from annotator.web.context import (
    API_PREFIX,
    ID_CONVERTER,
    create_project_blueprint,
    get_current_user,
    get_home,
    get_project,
)

blueprint = create_project_blueprint("api_photos", __name__)

PREDICTION_TIMEOUT_SECONDS = 25.0  # below the usual timeouts of clients and proxies
MAX_CONCURRENT_REQUESTS = 4  # these requests wait, and reviewers need the server's other threads
_request_slots = threading.BoundedSemaphore(MAX_CONCURRENT_REQUESTS)
_MASK_URL = f"{API_PREFIX}/photos/<{ID_CONVERTER}:image_id>/mask"
_MASK_ERRORS = {
    "HTTP_404": (schemas.Error, "There is no such photo, or no model yet."),
    "HTTP_409": (schemas.Error, "It has no label, and is held out, set aside or rejected."),
    "HTTP_503": (schemas.Error, "The mask is not ready. Send the request again."),
}


@blueprint.url_value_preprocessor
def allow_large_files(endpoint: str | None, _values: dict | None) -> None:
    if endpoint == "api_photos.upload_photo":
        request.max_content_length = MAX_FILE_BYTES


@blueprint.errorhandler(PredictionPendingError)
def handle_pending_prediction(error: PredictionPendingError) -> ResponseReturnValue:
    return schemas.Error(error=str(error)).model_dump(), 503, {"Retry-After": "1"}


@contextmanager
def _acquire_request_slot() -> Iterator[None]:
    if not _request_slots.acquire(blocking=False):
        abort(429, f"At most {MAX_CONCURRENT_REQUESTS} photo requests run at once. Retry.")
    try:
        yield
    finally:
        _request_slots.release()


def _wait_for_mask(image_id: int) -> PhotoMask:
    with _acquire_request_slot():
        return get_photo_mask(
            get_home(), get_project(), image_id, get_current_user(), PREDICTION_TIMEOUT_SECONDS
        )


@blueprint.post(f"{API_PREFIX}/photos")
@require_role(Role.OWNER)
@specification.validate(
    resp=Response(
        HTTP_200=(schemas.Photo, "The project already had this file."), HTTP_201=schemas.Photo
    ),
    tags=["photos"],
)
def upload_photo(form: schemas.PhotoUpload) -> tuple[schemas.Photo, int]:
    """Add a photo to the project.

    It is stored like any imported photo. Sending the same file again adds nothing.
    """
    options = ImportOptions(patient=form.patient.strip() or None, by=get_current_user().name)
    with _acquire_request_slot():
        imported = import_photo(
            get_home(), get_project(), form.photo.filename or "", form.photo.read(), options
        )
    image = imported.image
    photo = schemas.Photo(
        id=image.id,
        name=image.name,
        width=image.width,
        height=image.height,
        split=image.split,
        is_new=imported.is_new,
        notes=imported.notes,
        mask_url=url_for(".get_mask", image_id=image.id),
    )
    return photo, 201 if imported.is_new else 200


@blueprint.get(_MASK_URL)
@require_role(Role.OWNER)
@specification.validate(resp=Response(HTTP_200=schemas.PhotoMask, **_MASK_ERRORS), tags=["photos"])
def get_mask(image_id: int) -> schemas.PhotoMask:
    """Read the review status and the size of a photo's mask.

    The mask is the photo's label or else a model's, which is `unreviewed` and joins the review
    queue. The request waits for the model. A test photo never gets a model's mask.
    """
    mask = _wait_for_mask(image_id)
    measurement = measure_photo_mask(get_home(), get_project(), mask.image, mask.pixels)
    return schemas.PhotoMask(
        **measurement.model_dump(include=set(schemas.PhotoMask.model_fields)),
        status=mask.provenance.status,
        round=mask.round_number,
        classes=mask.provenance.classes,
        fingerprint=str(mask.provenance.fingerprint),
        png_url=url_for(".get_mask_png", image_id=image_id),
    )


@blueprint.get(f"{_MASK_URL}.png")
@require_role(Role.OWNER)
@specification.validate(resp=Response(HTTP_200=(None, "The PNG."), **_MASK_ERRORS), tags=["photos"])
def get_mask_png(image_id: int) -> flask.Response:
    """Download a photo's mask.

    With one class its values are 0 and 255; with several, they are class numbers in a palette. The
    file contains its review status, which the header `X-Review-Status` repeats.
    """
    mask = _wait_for_mask(image_id)
    headers = {"X-Review-Status": mask.provenance.status.value}
    return flask.Response(mask.encode_png(), mimetype="image/png", headers=headers)
