"""DICOM photographs as Pillow images. pydicom is imported on first use."""

import io
import re
import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from annotator.utils.errors import FileFormatError

if TYPE_CHECKING:
    from pydicom import Dataset

FORMAT = "DICOM"
SUFFIXES = (".dcm", ".dicom")
HEADER_LENGTH = 132  # bytes: the preamble and the "DICM" prefix

_DEFLATED_SYNTAX_UID = (
    b"1.2.840.10008.1.2.1.99"  # would be inflated whole, before any size is known
)
_IDENTIFIER_KEYWORDS = (
    *("PatientID", "OtherPatientIDs", "PatientBirthDate", "AccessionNumber"),
    *("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID"),
)


class UnsupportedDicomError(FileFormatError):
    """The value of the DICOM attribute `keyword` prevents an import."""

    def __init__(self, keyword: str, reason: str) -> None:
        super().__init__(reason)
        self.keyword = keyword


def is_dicom(content: bytes) -> bool:
    return content[HEADER_LENGTH - 4 : HEADER_LENGTH] == b"DICM"


@contextmanager
def _translate_errors() -> Iterator[None]:
    """pydicom raises many error types on a damaged file, and its warnings quote identifiers."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except FileFormatError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        raise FileFormatError(f"the DICOM file cannot be decoded ({cause})") from error


def _list_spellings(text: str) -> set[str]:
    """Return `text` as a file name may spell it: also without leading zeros or accents."""
    transliterated = text.casefold().translate({ord("ä"): "ae", ord("ö"): "oe", ord("ü"): "ue"})
    ascii_spellings = (
        unicodedata.normalize("NFKD", variant).encode("ascii", "ignore").decode()
        for variant in (text, transliterated)
    )
    return {text} | {
        spelling for spelling in (text.lstrip("0"), *ascii_spellings) if len(spelling) > 2
    }


def _decode_pixels(dataset: Dataset) -> np.ndarray:
    """Return RGB pixels, uint8 of shape (height, width, 3)."""
    from pydicom import encaps, pixels, uid

    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax not in uid.JPEGTransferSyntaxes:
        if syntax.is_compressed and syntax not in (uid.RLELossless, *uid.JPEG2000TransferSyntaxes):
            raise UnsupportedDicomError(
                "TransferSyntaxUID",
                f"its DICOM transfer syntax, {syntax.name}, is not supported; "
                "export it uncompressed or as JPEG",
            )
        return dataset.pixel_array
    # pydicom does not pass lossless JPEG to Pillow, and trusts the header's colour space.
    frame = next(encaps.generate_frames(dataset.PixelData, number_of_frames=1))
    jpeg = JpegImageFile(io.BytesIO(frame))
    if (jpeg.mode, jpeg.size) != ("RGB", (dataset.Columns, dataset.Rows)):
        raise FileFormatError(
            "the DICOM file cannot be decoded (its JPEG does not match its header)"
        )
    is_ycbcr = _is_ycbcr(jpeg, dataset.PhotometricInterpretation)
    jpeg.tile = [jpeg.tile[0]._replace(args=("RGB", "RGB"))]  # so that libjpeg converts nothing
    samples = np.asarray(jpeg)
    return pixels.convert_color_space(samples, "YBR_FULL", "RGB") if is_ycbcr else samples


def _is_ycbcr(jpeg: JpegImageFile, photometric_interpretation: str) -> bool:
    """Archives often leave RGB in the header when they compress, so the stream decides first."""
    if "adobe_transform" in jpeg.info:
        return jpeg.info["adobe_transform"] != 0
    if bytes(component[0] for component in jpeg.layer).upper() == b"RGB":
        return False
    # Only chroma is subsampled, or quantized with another table than the first component.
    has_chroma = len({component[1:] for component in jpeg.layer}) > 1
    has_lossy_jfif = "jfif" in jpeg.info and bool(jpeg.quantization)
    return has_chroma or has_lossy_jfif or photometric_interpretation.startswith("YBR")


def _check_supported(dataset: Dataset) -> None:
    if "PixelData" not in dataset or dataset.get("SamplesPerPixel") != 3:
        raise UnsupportedDicomError("SamplesPerPixel", "it is DICOM, but not a colour photograph")
    if int(dataset.get("NumberOfFrames") or 1) != 1:
        raise UnsupportedDicomError("NumberOfFrames", "it is DICOM with more than one frame")
    if dataset.BitsAllocated != 8:
        raise UnsupportedDicomError("BitsAllocated", "it is DICOM, but not 8-bit colour")
    if str(dataset.get("BurnedInAnnotation", "")).upper() == "YES":
        raise UnsupportedDicomError(
            "BurnedInAnnotation", "its header says that text in its pixels identifies the patient"
        )


class DicomImage(Image.Image):
    """A lazily decoded image, whose only metadata is its ICC profile."""

    format = FORMAT

    def __init__(self, content: bytes) -> None:
        import pydicom

        super().__init__()
        if _DEFLATED_SYNTAX_UID in content[:2048]:
            raise UnsupportedDicomError(
                "TransferSyntaxUID",
                "deflated DICOM is not supported; export it uncompressed or as JPEG",
            )
        with _translate_errors():
            self._dataset = dataset = pydicom.dcmread(io.BytesIO(content))
            _check_supported(dataset)
            self._mode = "RGB"
            self._size = (int(dataset.Columns), int(dataset.Rows))
            self.info = {"icc_profile": dataset.get("ICCProfile")}
            self.is_lossy = dataset.get("LossyImageCompression") == "01"
            self.patient = str(dataset.get("PatientID") or "").strip()
            names = re.split(r"[\^=\s]+", str(dataset.get("PatientName") or ""))
            identifiers = (
                str(dataset.get(keyword) or "").strip() for keyword in _IDENTIFIER_KEYWORDS
            )
            header_values = {*filter(None, identifiers), *(name for name in names if len(name) > 1)}
            self.identifiers = {
                spelling for text in header_values for spelling in _list_spellings(text)
            }
        self._is_decoded = False

    def load(self) -> Any:
        if not self._is_decoded:
            with _translate_errors():
                self.im = Image.fromarray(_decode_pixels(self._dataset)).im
            self._is_decoded = True
        return super().load()

    def _new(self, im: Any) -> Image.Image:
        return Image.Image()._new(im)
