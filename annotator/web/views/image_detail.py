"""One photo's page: its history, measurements, exclusion and erasure."""

from flask import Response, abort, g, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from annotator.analysis.audit_trail import get_image_history
from annotator.analysis.measurement.scales import (
    RulerError,
    find_ruler,
    parse_ruler,
    remove_ruler,
    set_ruler,
)
from annotator.analysis.measurement.wounds import Measurements, measure_patient
from annotator.datasets import removal
from annotator.projects import erasure_notices
from annotator.projects.modality import Capability
from annotator.review import gallery
from annotator.storage.blob_store import StoredFileError
from annotator.storage.models import Image
from annotator.web.access import Role, require_role
from annotator.web.context import (
    ID_CONVERTER,
    create_project_blueprint,
    get_current_user,
    get_home,
    get_project,
)
from annotator.web.serializers import serialize_image
from annotator.web.views.image_files import PHOTO_URL, get_card_or_404

blueprint = create_project_blueprint("image_detail", __name__)

_CONFIRMATION_WORD = "erase"


@blueprint.app_template_global()
def list_erasure_notices() -> list[erasure_notices.Notice]:
    return erasure_notices.list_notices(get_home()) if get_current_user().is_home_owner else []


@blueprint.get(PHOTO_URL)
@require_role(Role.MEMBER)
def show_page(image_id: int, ruler_error: RulerError | None = None) -> str:
    card = get_card_or_404(image_id)
    entries, is_blinded = get_image_history(
        get_home(), get_project(), image_id, get_current_user().id
    )
    measurements = Measurements(photos=[], notes=[])
    item = serialize_image(card.image, None)
    file_error = None
    try:
        item = serialize_image(card.image, card.mask)
        if g.modality.supports(Capability.MEASUREMENT):
            measurements = measure_patient(get_home(), get_project(), card.image)
    except StoredFileError as error:  # the history and the erase link are still shown
        file_error = error
    return render_template(
        "photo.html",
        card=card,
        item=item,
        entries=entries,
        is_blinded=is_blinded,
        measurements=measurements,
        measurement=next(
            (photo for photo in measurements.photos if photo.stem == card.image.stem), None
        ),
        ruler=find_ruler(get_home(), card.image),
        ruler_error=ruler_error,
        file_error=file_error,
    )


@blueprint.get(f"{PHOTO_URL}/masks/<{ID_CONVERTER}:mask_id>")
@require_role(Role.MEMBER)
def get_mask_thumbnail(image_id: int, mask_id: int) -> Response:
    image = get_card_or_404(image_id).image
    entries, _ = get_image_history(get_home(), get_project(), image_id, get_current_user().id)
    visible_masks = {entry.mask.id: entry.mask for entry in entries if entry.mask}
    mask = visible_masks.get(mask_id) or abort(404)
    return Response(gallery.render_thumbnail(get_home(), image, mask), mimetype="image/jpeg")


@blueprint.get(f"{PHOTO_URL}/course.svg")
@require_role(Role.MEMBER)
def get_area_plot(image_id: int) -> Response:
    from annotator.analysis.plots import plot_area_series  # Matplotlib is slow to import

    area_series = measure_patient(
        get_home(), get_project(), get_card_or_404(image_id).image
    ).get_area_series()
    return Response(plot_area_series(area_series), mimetype="image/svg+xml")


@blueprint.get(f"{PHOTO_URL}/shares.svg")
@require_role(Role.MEMBER)
def get_share_plot(image_id: int) -> Response:
    from annotator.analysis.plots import plot_share_series  # Matplotlib is slow to import

    measurements = measure_patient(get_home(), get_project(), get_card_or_404(image_id).image)
    return Response(plot_share_series(measurements.shares_over_time), mimetype="image/svg+xml")


@blueprint.post(f"{PHOTO_URL}/ruler")
@require_role(Role.MEMBER)
def update_ruler(image_id: int) -> ResponseReturnValue:
    image = get_card_or_404(image_id).image
    try:
        if "remove" in request.form:
            remove_ruler(get_home(), image, get_current_user().id)
        else:
            set_ruler(get_home(), image, get_current_user().id, parse_ruler(request.form))
    except RulerError as error:
        return show_page(image_id, error), 422
    return redirect(url_for(".show_page", image_id=image_id))


@blueprint.post(f"{PHOTO_URL}/set-aside")
@require_role(Role.OWNER)
def update_exclusion(image_id: int) -> ResponseReturnValue:
    get_card_or_404(image_id)
    user_name = get_current_user().name
    if (reason := request.form.get("reason")) is None:
        removal.restore_image(get_home(), get_project(), image_id, user_name)
    else:
        removal.exclude_image(get_home(), get_project(), image_id, reason, user_name)
    return redirect(url_for(".show_page", image_id=image_id))


def _render_erasure_preview(
    image: Image, is_unconfirmed: bool = False, error_message: str = ""
) -> str:
    preview = removal.preview_erasure(
        get_home(), get_project(), image.patient, image_id=image.id, by=get_current_user().name
    )
    return render_template(
        "erase.html",
        image=image,
        preview=preview,
        confirmation=_CONFIRMATION_WORD,
        is_unconfirmed=is_unconfirmed,
        error_message=error_message,
    )


@blueprint.get(f"{PHOTO_URL}/erase")
@require_role(Role.OWNER)
def preview_erasure(image_id: int) -> str:
    return _render_erasure_preview(get_card_or_404(image_id).image)


@blueprint.post(f"{PHOTO_URL}/erase")
@require_role(Role.OWNER)
def erase_patient(image_id: int) -> ResponseReturnValue:
    image = get_card_or_404(image_id).image
    fingerprint = request.form.get("fingerprint", "")
    if request.form.get("confirmation", "").strip().casefold() != _CONFIRMATION_WORD:
        return _render_erasure_preview(image, is_unconfirmed=True), 422
    try:
        erasure = removal.erase_images(
            get_home(),
            get_project(),
            image.patient,
            image_id=image.id,
            by=get_current_user().name,
            fingerprint=fingerprint,
        )
    except removal.SelectionChangedError as error:
        return _render_erasure_preview(image, error_message=str(error)), 409
    return render_template("erased.html", erasure=erasure)


@blueprint.post(f"{PHOTO_URL}/dismiss-notice")
@require_role(Role.MEMBER)
def dismiss_notice(image_id: int) -> ResponseReturnValue:
    image = get_card_or_404(image_id).image
    if not get_current_user().is_home_owner:
        abort(403, "Only whoever runs the server can do that.")
    erasure_notices.dismiss_notices(get_home(), image.id)
    return redirect(url_for(".show_page", image_id=image_id))
