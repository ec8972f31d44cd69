"""The protocol page: pieces, their import and export, and histology images."""

import io
from pathlib import Path

from flask import Response, abort, redirect, render_template, request, send_file, url_for
from flask.typing import ResponseReturnValue

from annotator.analysis.measurement.decimals import parse_decimal
from annotator.imaging import metadata_removal
from annotator.projects.audit_events import record_copy
from annotator.spectral.protocol import editing, records
from annotator.spectral.protocol.columns import QUANTITY_FIELDS
from annotator.spectral.protocol.records import build_record
from annotator.spectral.protocol.table import (
    build_protocol_table,
    import_protocol,
)
from annotator.spectral.protocol.validation import check_protocol, collect_depths
from annotator.storage.garbage_collection import protect_from_gc
from annotator.utils.errors import InvalidValueError, UserError
from annotator.web.access import Role, require_role
from annotator.web.context import (
    ID_CONVERTER,
    create_project_blueprint,
    get_current_user,
    get_home,
    get_project,
)

blueprint = create_project_blueprint("protocol", __name__)

_MAX_UPLOAD_BYTES = 200 << 20


@blueprint.url_value_preprocessor
def raise_upload_limit(_endpoint: str | None, _values: dict | None) -> None:
    request.max_content_length = _MAX_UPLOAD_BYTES  # before the CSRF check reads the body


def _render_page(notes: list[str], field_errors: dict[str, str] | None = None) -> str:
    """With `field_errors`, the submitted form is shown again as it was typed."""
    pieces, warnings = check_protocol(get_home(), get_project())
    edited_id = (
        request.form.get("id", type=int) if field_errors else request.args.get("edit", type=int)
    )
    edited_piece = next((piece for piece in pieces if piece.id == edited_id), None)
    stored_values = edited_piece.record.model_dump(exclude_none=True) if edited_piece else {}
    return render_template(
        "protocol.html",
        pieces=pieces,
        warnings=warnings,
        notes=notes,
        edited_piece=edited_piece,
        titles=records.FIELD_TITLES,
        quantity_fields=QUANTITY_FIELDS,
        values=request.form if field_errors else stored_values,
        field_errors=field_errors or {},
    )


def _parse_quantity(text: str) -> float:
    if (value := parse_decimal(text)) < 0:
        raise InvalidValueError("quantity", "Type a number that is 0 or more.")
    return value


@blueprint.get("/protocol")
@require_role(Role.MEMBER)
def show_page() -> str:
    return _render_page([])


@blueprint.post("/protocol")
@require_role(Role.OWNER)
def save_piece() -> ResponseReturnValue:
    piece_id = request.form.get("id", type=int)
    if piece_id and "remove" in request.form:
        editing.remove_piece(get_home(), get_project(), piece_id)
        return redirect(url_for(".show_page"))
    values: dict[str, str | float] = {}
    field_errors = {}
    for name in records.FIELD_TITLES:
        if text := request.form.get(name, "").strip():
            try:
                values[name] = _parse_quantity(text) if name in QUANTITY_FIELDS else text
            except UserError as error:
                field_errors[name] = str(error)
    if field_errors:
        return _render_page([], field_errors), 422
    record = build_record(values)
    if piece_id:
        changes = editing.replace_record(get_home(), get_project(), piece_id, record)
    else:
        _, changes = editing.save_records(get_home(), get_project(), [record])
    if histology_file := request.files.get("histology"):
        editing.attach_histology(get_home(), get_project(), record.key, histology_file.read())
    return _render_page(changes) if changes else redirect(url_for(".show_page"))


@blueprint.post("/protocol/table")
@require_role(Role.OWNER)
def upload_table() -> str:
    uploaded_file = request.files["table"]
    suffix = "".join(filter(str.isalnum, Path(uploaded_file.filename or "").suffix))[:5]
    with protect_from_gc(get_home()) as scratch_directory:
        uploaded_file.save(path := Path(scratch_directory, f"table.{suffix}"))
        report = import_protocol(get_home(), get_project(), path, include_histology=False)
    return _render_page(
        [f"Read {report.pieces} pieces, {report.added} of them new.", *report.notes]
    )


@blueprint.get("/protocol.csv")
@require_role(Role.MEMBER)
def download_table() -> Response:
    pieces, _ = check_protocol(get_home(), get_project())
    content = build_protocol_table([piece.record for piece in pieces])
    user_name = get_current_user().name
    record_copy(
        get_home(), get_project(), "protocol table", f"downloaded by {user_name}", user_name
    )
    return send_file(
        io.BytesIO(content), mimetype="text/csv", as_attachment=True, download_name="protocol.csv"
    )


@blueprint.get("/protocol/depths.svg")
@require_role(Role.MEMBER)
def get_depth_plot() -> Response:
    from annotator.analysis.plots import plot_burn_depths  # Matplotlib is slow to import

    pieces, _ = check_protocol(get_home(), get_project())
    return Response(plot_burn_depths(collect_depths(pieces)), mimetype="image/svg+xml")


@blueprint.get(f"/protocol/<{ID_CONVERTER}:piece_id>/histology")
@require_role(Role.MEMBER)
def get_histology_image(piece_id: int) -> Response:
    home, project = get_home(), get_project()
    with home.read() as session:
        histology_hashes = {
            piece.id: piece.histology_sha256 for piece in records.list_pieces(session, project.id)
        }
    content, media_type = metadata_removal.encode_for_browser(
        home.files.read(histology_hashes.get(piece_id) or abort(404))
    )
    return Response(content, mimetype=media_type)
