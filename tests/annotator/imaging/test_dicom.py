import io
import re

import numpy as np
import pytest
from PIL import Image
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

from annotator.analysis.audit_trail import build_audit_table
from annotator.datasets.exporting import export_folder
from annotator.datasets.importing import import_folder
from annotator.datasets.removal import erase_images
from annotator.imaging import image_io, metadata_removal
from annotator.imaging.dicom import UnsupportedDicomError
from annotator.storage.models import Split
from annotator.utils.errors import FileFormatError, LimitExceededError
from tests.image_files import encode_image, encode_lossless_jpeg
from tests.support import add_photos, generate_sample, get_images, get_labels, save_image

PHOTO = generate_sample(1)[0]


def write_dicom(path, seed, patient="MRN0042771", jpeg=False, **attributes):
    dataset = Dataset()
    pixels = generate_sample(seed)[0]
    dataset.SOPClassUID = uid.VLPhotographicImageStorage
    dataset.PatientID = patient
    dataset.PatientName = "Okafor^Jörg"
    dataset.SpecificCharacterSet = "ISO_IR 192"
    dataset.set_pixel_data(pixels, "RGB", 8)
    if jpeg:
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=95, subsampling=1)
        dataset.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
        dataset.LossyImageCompression = "01"
        dataset.PhotometricInterpretation = "YBR_FULL_422"
        dataset.PixelData = encapsulate([file.getvalue()])
    dataset.update(attributes)
    path.parent.mkdir(exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def test_patient_id_groups_photos_and_is_never_exported(home, project, input_directory, tmp_path):
    write_dicom(input_directory / "Okafor_JOERG_MRN0042771/IM0001", 0)
    write_dicom(input_directory / "MRN0042771_heel.dcm", 1, jpeg=True)
    write_dicom(input_directory / "other.DCM", 2, "77")
    save_image(input_directory / "MRN0042771_heel_mask.png", generate_sample(1)[1])
    report = import_folder(home, project, input_directory)
    assert (report.photos, report.patients, len(get_labels(home, project))) == (3, 2, 1)
    export_folder(home, project, output_directory := tmp_path / "out")
    files = [path for path in output_directory.rglob("*") if path.is_file()]
    exported_bytes = b"".join(bytes(p) + p.read_bytes() for p in files) + build_audit_table(
        home, project
    )
    assert b"42771" not in exported_bytes and not re.search(b"Okafor|JOERG", exported_bytes)
    exact = image_io.decode_image((output_directory / "deepskin_images/IM0001.png").read_bytes())[0]
    assert np.array_equal(exact, generate_sample(0)[0])
    lossy = image_io.decode_image(next(output_directory.glob("*/*heel.jpg")).read_bytes())[0]
    assert np.abs(lossy.astype(int) - generate_sample(1)[0]).mean() < 4

    add_photos(home, project, [3], masks=True, test=True, patient="mrn42771")
    splits = sorted(image.split for image in get_images(home, project).values())
    assert splits == [Split.POOL, Split.TEST, Split.WITHHELD, Split.WITHHELD]
    assert erase_images(home, project, "MRN0042771").photos == 3
    write_dicom(input_directory / "later.dcm", 4)
    assert import_folder(home, project, input_directory).photos == 0


@pytest.mark.parametrize(
    ("attributes", "error_class", "expected_fields"),
    [
        ({"SamplesPerPixel": 1}, UnsupportedDicomError, {"keyword": "SamplesPerPixel"}),
        ({"NumberOfFrames": 2}, UnsupportedDicomError, {"keyword": "NumberOfFrames"}),
        ({"BurnedInAnnotation": "YES"}, UnsupportedDicomError, {"keyword": "BurnedInAnnotation"}),
        ({"Rows": 60000, "Columns": 60000}, LimitExceededError, {"quantity": "pixels"}),
        ({"Rows": 200}, FileFormatError, {}),
    ],
)
def test_import_refuses_unsupported_dicom(
    home, project, input_directory, attributes, error_class, expected_fields
):
    path = write_dicom(input_directory / "x.dcm", 0, **attributes)
    with pytest.raises(error_class) as raised:
        image_io.decode_image(path.read_bytes())
    assert expected_fields.items() <= vars(raised.value).items()
    assert str(raised.value) in import_folder(home, project, input_directory).problems[0].reason


def encode_dicom(frame, transfer_syntax, photometric_interpretation):
    data = Dataset()
    data.SOPClassUID = uid.VLPhotographicImageStorage
    data.set_pixel_data(PHOTO, "RGB", 8)
    data.file_meta.TransferSyntaxUID = transfer_syntax
    data.PhotometricInterpretation = photometric_interpretation
    data.PixelData = encapsulate([frame])
    data.save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return buffer.getvalue()


@pytest.mark.parametrize("header", ["RGB", "YBR_FULL_422"])
@pytest.mark.parametrize("has_marker", [True, False])
@pytest.mark.parametrize("options", [{"subsampling": 1}, {"subsampling": 0}, {"keep_rgb": True}])
def test_dicom_jpeg_colour_space_follows_the_stream(header, has_marker, options):
    frame = encode_image(PHOTO, "JPEG", quality=95, **options)
    if not has_marker:  # JFIF or Adobe, the first segment
        frame = frame[:2] + frame[4 + int.from_bytes(frame[4:6]) :]
    pixels, _ = image_io.decode_image(encode_dicom(frame, uid.JPEGBaseline8Bit, header))
    assert np.abs(pixels.astype(int) - PHOTO).mean() < 4


@pytest.mark.parametrize("transfer_syntax", [uid.JPEGLossless, uid.JPEGLosslessSV1])
@pytest.mark.parametrize("component_ids", [b"RGB", b"\1\2\3", b"\0\1\2"])
def test_dicom_lossless_jpeg_is_exact(transfer_syntax, component_ids):
    content = encode_dicom(encode_lossless_jpeg(PHOTO, component_ids), transfer_syntax, "RGB")
    assert np.array_equal(image_io.decode_image(content)[0], PHOTO)
    assert np.array_equal(
        image_io.decode_image(metadata_removal.remove_metadata(content)[0])[0], PHOTO
    )


def test_dicom_lossless_jpeg_in_ycbcr_is_converted():
    frame = encode_lossless_jpeg(np.asarray(Image.fromarray(PHOTO).convert("YCbCr")), b"\1\2\3")
    pixels, _ = image_io.decode_image(encode_dicom(frame, uid.JPEGLosslessSV1, "YBR_FULL"))
    assert np.allclose(pixels, PHOTO, atol=3)
