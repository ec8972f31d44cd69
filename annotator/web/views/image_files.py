"""Image routes: previews, originals without metadata, thumbnails and soft labels."""

from flask import Response, abort

from annotator.projects.redaction import Redactor
from annotator.review import gallery
from annotator.web.access import Role, require_role
from annotator.web.context import ID_CONVERTER, create_project_blueprint, get_home, get_project

blueprint = create_project_blueprint("image_files", __name__)

PHOTO_URL = f"/photos/<{ID_CONVERTER}:image_id>"


def get_card_or_404(image_id: int) -> gallery.Card:
    return gallery.find_card(get_home(), get_project(), image_id) or abort(404)


def _make_image_response(image_id: int, is_preview: bool) -> Response:
    image = get_card_or_404(image_id).image
    content, media_type = Redactor(get_home()).read_for_browser(image, is_preview)
    return Response(content, mimetype=media_type)


@blueprint.get(f"{PHOTO_URL}/preview")
@require_role(Role.MEMBER)
def get_preview(image_id: int) -> Response:
    return _make_image_response(image_id, is_preview=True)


@blueprint.get(f"{PHOTO_URL}/full")
@require_role(Role.MEMBER)
def get_original(image_id: int) -> Response:
    return _make_image_response(image_id, is_preview=False)


@blueprint.get(f"{PHOTO_URL}/thumbnail")
@require_role(Role.MEMBER)
def get_thumbnail(image_id: int) -> Response:
    card = get_card_or_404(image_id)
    return Response(
        gallery.render_thumbnail(get_home(), card.image, card.mask),
        mimetype="image/jpeg",
    )


@blueprint.get(f"{PHOTO_URL}/soft-label")
@require_role(Role.MEMBER)
def get_soft_label(image_id: int) -> Response:
    return Response(
        gallery.render_soft_label(get_home(), get_project(), get_card_or_404(image_id)),
        mimetype="image/png",
    )
