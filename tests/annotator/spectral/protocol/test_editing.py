"""Replacing and removing protocol pieces."""

import pytest

from annotator.spectral.protocol.editing import remove_piece, replace_record
from annotator.spectral.protocol.records import PieceRecord
from annotator.spectral.protocol.validation import check_protocol
from annotator.utils.errors import ConflictError, NotFoundError
from tests.cubes import add_cubes, generate_raw_counts, import_protocol_rows, mark_box, write_envi
from tests.support import get_labels


@pytest.fixture
def marked_piece(home, spectral_project, input_directory):
    add_cubes(home, spectral_project, write_envi(input_directory / "a.hdr", generate_raw_counts()))
    header = "sample,piece,temperature,duration,cube,note"
    import_protocol_rows(home, spectral_project, header, "S,1,50,6,a,torn", "S,2,100,6,a")
    piece = check_protocol(home, spectral_project)[0][0]
    mark_box(home, spectral_project, (0, 0, 4, 4), "50 °C", piece=piece.id)
    return piece


def test_replace_record_clears_blank_fields_and_relabels(home, spectral_project, marked_piece):
    record = PieceRecord(sample="S", piece="1", temperature_c=300)
    replace_record(home, spectral_project, marked_piece.id, record)
    stored = check_protocol(home, spectral_project)[0][0].record
    assert (stored.duration_s, stored.custom_values) == (None, {"note": "torn"})
    assert (
        spectral_project.classes[get_labels(home, spectral_project)["a.hdr"].max() - 1] == "300 °C"
    )


def test_replace_record_refuses_key_of_other_piece(home, spectral_project, marked_piece):
    with pytest.raises(ConflictError):
        replace_record(home, spectral_project, marked_piece.id, PieceRecord(sample="s", piece="2"))


def test_replace_record_refuses_unknown_id(home, spectral_project, marked_piece):
    with pytest.raises(NotFoundError):
        replace_record(home, spectral_project, 999, marked_piece.record)


def test_remove_piece_refuses_piece_with_regions(home, spectral_project, marked_piece):
    with pytest.raises(ConflictError):
        remove_piece(home, spectral_project, marked_piece.id)
