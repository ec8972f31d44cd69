"""A cube's page and its API routes: spectra, bands and marked regions."""

from flask import Response, abort, render_template, request
from flask.typing import ResponseReturnValue
from pydantic import BaseModel

from annotator.analysis.measurement.decimals import parse_decimal
from annotator.review.editing.operations import Point
from annotator.review.verdicts import RowId
from annotator.spectral import mark_removal, region_annotation, rendering
from annotator.spectral.cube import get_bands, open_cube
from annotator.spectral.protocol.locations import (
    describe_conflict,
    find_label_conflicts,
    list_placements,
    load_piece_states,
)
from annotator.spectral.protocol.records import get_piece_record, list_image_pieces
from annotator.spectral.white_plate import mark_white_plate
from annotator.storage.blob_store import StoredFileError
from annotator.storage.models import Image, Piece, Split
from annotator.utils.errors import InvalidValueError
from annotator.web.access import Role, require_role
from annotator.web.context import (
    ID_CONVERTER,
    create_project_blueprint,
    get_current_user,
    get_home,
    get_project,
)
from annotator.web.serializers import serialize_image
from annotator.web.views.image_files import get_card_or_404

blueprint = create_project_blueprint("cubes", __name__)

_CUBE_URL = f"/cubes/<{ID_CONVERTER}:image_id>"


class PixelQuery(BaseModel):
    x: int
    y: int


class WhitePlateRequest(BaseModel):
    corners: tuple[Point, Point]
    reflectance: float | str = 1.0  # a string may have a decimal point or comma


class MarkRequest(BaseModel):
    mark: RowId


def _get_cube_or_404(image_id: int) -> Image:
    image = get_card_or_404(image_id).image
    return image if image.cube else abort(404, "This is a photo, not a cube.")


def _get_piece_title(piece: Piece) -> str:
    record = get_piece_record(piece)
    return record.short_title if record.cube else record.title


@blueprint.get(_CUBE_URL)
@require_role(Role.MEMBER)
def show_page(image_id: int) -> str:
    image = _get_cube_or_404(image_id)
    with get_home().read() as session:
        pieces = [
            (piece.id, piece.class_id, _get_piece_title(piece))
            for piece in list_image_pieces(session, image)
            if piece.class_id
        ]
    return render_template(
        "cube.html", image=image, pieces=pieces, is_set_aside=image.split == Split.SET_ASIDE
    )


@blueprint.get(f"/api{_CUBE_URL}")
@require_role(Role.MEMBER)
def get_state(image_id: int) -> dict[str, object]:
    home, project = get_home(), get_project()
    image = _get_cube_or_404(image_id)
    item = serialize_image(image, None)
    placements, conflicts = [], []
    file_error = None
    try:
        item = serialize_image(image, image.label.mask if image.label else None)
        with home.read() as session:
            states = load_piece_states(session, project.id)
            placements = list_placements(home, session, image, states)
        conflicts = find_label_conflicts(home, project, image, placements)
    except StoredFileError as error:  # the marks are still listed, so that one can be removed
        file_error = str(error)
    return {
        "pieces": [
            {"box": placement.box, "name": states[placement.piece_id].record.short_title}
            for placement in placements
            if placement.box
        ],
        "item": item,
        "file_error": file_error,
        "marks": mark_removal.list_marks(home, image, with_accepted_regions=True),
        "conflicts": [describe_conflict(project, conflict) for conflict in conflicts],
    }


@blueprint.get(f"/api{_CUBE_URL}/unlit-bands")
@require_role(Role.MEMBER)
def get_unlit_bands(image_id: int) -> ResponseReturnValue:
    home, project = get_home(), get_project()
    is_unlit = open_cube(home, _get_cube_or_404(image_id)).unlit_bands
    return {"is_unlit": is_unlit.tolist(), "ranges": get_bands(project).format_ranges(is_unlit)}


@blueprint.get(f"{_CUBE_URL}/bands/<int(max=9999):band>")
@require_role(Role.MEMBER)
def get_band_image(image_id: int, band: int) -> Response:
    return Response(
        rendering.render_band_view(get_home(), _get_cube_or_404(image_id), band),
        mimetype="image/jpeg",
    )


@blueprint.get(f"/api{_CUBE_URL}/spectrum")
@require_role(Role.MEMBER)
def get_spectrum(image_id: int) -> ResponseReturnValue:
    image = _get_cube_or_404(image_id)
    pixel = PixelQuery.model_validate(request.args.to_dict())
    values, flag = rendering.get_spectrum(get_home(), image, pixel.x, pixel.y)
    return {"values": values, "flag": flag}


@blueprint.get(f"/api{_CUBE_URL}/classes")
@require_role(Role.MEMBER)
def list_class_spectra(image_id: int) -> ResponseReturnValue:
    spectra = rendering.compute_class_spectra(get_home(), get_project(), _get_cube_or_404(image_id))
    return [spectrum.model_dump() for spectrum in spectra]


@blueprint.post(f"/api{_CUBE_URL}/marks")
@require_role(Role.MEMBER)
def add_mark(image_id: int) -> ResponseReturnValue:
    mark = region_annotation.NewMark.model_validate_json(request.data)
    mark_id = region_annotation.add_mark(
        get_home(), get_project(), _get_cube_or_404(image_id), get_current_user().id, mark
    )
    return get_state(image_id) | {"added": mark_id}


@blueprint.get(f"/api{_CUBE_URL}/marks/at")
@require_role(Role.MEMBER)
def find_mark(image_id: int) -> ResponseReturnValue:
    image = _get_cube_or_404(image_id)
    pixel = PixelQuery.model_validate(request.args.to_dict())
    return {"mark": mark_removal.find_mark_at(get_home(), image, pixel.x, pixel.y)}


@blueprint.post(f"/api{_CUBE_URL}/marks/remove")
@require_role(Role.MEMBER)
def remove_mark(image_id: int) -> ResponseReturnValue:
    image = _get_cube_or_404(image_id)
    mark_id = MarkRequest.model_validate_json(request.data).mark
    mark_removal.remove_mark(get_home(), image, get_current_user(), mark_id)
    return get_state(image_id)


@blueprint.post(f"/api{_CUBE_URL}/marks/restore")
@require_role(Role.MEMBER)
def restore_mark(image_id: int) -> ResponseReturnValue:
    image = _get_cube_or_404(image_id)
    mark_id = MarkRequest.model_validate_json(request.data).mark
    mark_removal.restore_mark(get_home(), image, get_current_user(), mark_id)
    return get_state(image_id)


@blueprint.post(f"/api{_CUBE_URL}/white-plate")
@require_role(Role.OWNER)
def set_white_plate(image_id: int) -> ResponseReturnValue:
    image = _get_cube_or_404(image_id)
    plate = WhitePlateRequest.model_validate_json(request.data)
    (left, right), (top, bottom) = map(sorted, zip(*plate.corners, strict=True))
    if not 0 < (reflectance := parse_decimal(str(plate.reflectance))) <= 1:
        raise InvalidValueError(
            "reflectance", "The plate's reflectance must be above 0 and at most 1, such as 0.95."
        )
    mark_white_plate(
        get_home(),
        get_project(),
        image,
        get_current_user().id,
        (left, top, right, bottom),
        reflectance,
    )
    return {}
