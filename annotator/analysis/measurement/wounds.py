"""Measure a project's labels, and group the areas into a time series per wound."""

import datetime
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Literal

from pydantic import BaseModel, Field, computed_field
from sqlalchemy import ColumnElement, Row, select, true
from sqlalchemy.orm import joinedload

from annotator.analysis.measurement.geometry import measure_mask
from annotator.analysis.measurement.scales import find_scale
from annotator.formats.dates import parse_dates
from annotator.formats.tabular import write_table
from annotator.projects import patient_metadata
from annotator.projects.class_mapping import ClassMapping, get_class_mapping
from annotator.projects.modality import Capability, require_capability
from annotator.projects.patient_metadata import normalize_patient_id
from annotator.review.partial_labels import describe_partial_label, load_converted_mask
from annotator.storage.garbage_collection import protect_from_gc
from annotator.storage.home import Home
from annotator.storage.models import Image, Project, Split
from annotator.utils.errors import FileFormatError, UserError
from learner.core.parallel import parallel_map
from learner.core.types import ClassMap, Progress, ignore_progress

_DATE_COLUMN_PATTERNS = [
    re.compile(
        r"(photo|image|picture|visit|exam|capture)?date(time|taken|of(photo|visit))?"
        r"|(date)?(taken|photographed)(on)?|datum|fecha"
    ),
    re.compile(r"(?=.*date)(?=.*(photo|image|picture|visit|exam|assess|follow|review|clinic)).*"),
]
_WOUND_COLUMN_PATTERNS = [
    re.compile(r"(wound|ulcer|lesion|burn)(id|no|nr|number)"),
    re.compile(r"wound|ulcer|lesion|burn|(wound|ulcer|lesion|burn|body)?(site|location|side)"),
]


class Measurement(BaseModel):
    photo: str
    stem: str  # its name in exports
    patient: str | None
    wound: str | None
    date: datetime.date | None
    scale: Literal["ruler", "marker", "none"]
    unit: Literal["cm", "px"]  # of the lengths; the area is in its square
    parts: int
    area: float
    perimeter: float
    length: float
    width: float
    class_shares: dict[str, float | None]  # None where a partial label leaves it open
    partial: str | None = None  # what the label leaves open, if it predates a class
    # False if an added class, which the label may lack, would enlarge it.
    is_area_final: bool = Field(default=True, exclude=True)


_SEPARATE_FIELDS = ("class_shares", "partial", "is_area_final")


def _average_shares(photos: Sequence[Measurement]) -> dict[str, float]:
    return {
        name: round(fmean(photo.class_shares[name] or 0 for photo in photos), 4)
        for name in photos[0].class_shares
    }


class Measurements(BaseModel):
    photos: list[Measurement]
    notes: list[str]
    date_problem: str | None = Field(default=None, exclude=True)  # also listed in `notes`

    def _group_visits(
        self, is_included: Callable[[Measurement], bool]
    ) -> dict[str, dict[datetime.date, list[Measurement]]]:
        """Group the included photos by wound name and date, for wounds with several dates."""
        wound_names: dict[tuple[str, str], str] = {}
        series_by_name: dict[str, dict] = defaultdict(lambda: defaultdict(list))
        for photo in self.photos:
            if photo.patient and photo.date and is_included(photo):
                key = (normalize_patient_id(photo.patient), (photo.wound or "").casefold())
                name = wound_names.setdefault(
                    key, ", ".join(filter(None, [photo.patient, photo.wound]))
                )
                series_by_name[name][photo.date].append(photo)
        return {
            name: dict(sorted(series.items()))
            for name, series in series_by_name.items()
            if len(series) > 1
        }

    def get_area_series(self) -> dict[str, dict[datetime.date, list[float]]]:
        """Return areas in cm² by wound name and date, for wounds measured on several dates."""
        visits = self._group_visits(lambda photo: photo.unit == "cm" and photo.is_area_final)
        return {
            name: {day: [photo.area for photo in photos] for day, photos in series.items()}
            for name, series in visits.items()
        }

    @computed_field  # type: ignore[prop-decorator]
    @property
    def shares_over_time(self) -> dict[str, dict[datetime.date, dict[str, float]]]:
        """Each class's mean share by wound name and date, from complete labels."""
        visits = self._group_visits(
            lambda photo: len(photo.class_shares) > 1 and photo.area > 0 and not photo.partial
        )
        return {
            name: {day: _average_shares(photos) for day, photos in series.items()}
            for name, series in visits.items()
        }

    def encode_table(self, class_names: Sequence[str]) -> bytes:
        """Return the measurements as CSV, one row per photo."""
        header = [name for name in Measurement.model_fields if name not in _SEPARATE_FIELDS]
        suffix = ["partial"] if any(photo.partial for photo in self.photos) else []
        return write_table(
            [*header, *(f"share of {name}" for name in class_names), *suffix],
            (
                [
                    *(getattr(photo, name) for name in header),
                    *photo.class_shares.values(),
                    *(photo.partial for _ in suffix),
                ]
                for photo in self.photos
            ),
        )


def _parse_image_dates(images: Sequence[Image | Row]) -> dict[int, datetime.date]:
    """Return each image's date by image id, from the date column of the patients table."""
    titles_by_key = patient_metadata.list_columns(images)
    for pattern in _DATE_COLUMN_PATTERNS:
        keys = [key for key in titles_by_key if pattern.fullmatch(key)]
        if len(keys) > 1:
            titles = " and ".join(titles_by_key[key] for key in keys)
            raise FileFormatError(f"The photo's date could be in {titles}. Call its column 'date'.")
        if keys:
            texts = patient_metadata.get_column_values(images, keys[0])
            dates = parse_dates(texts.values())
            return {image_id: dates[text] for image_id, text in texts.items()}
    if candidates := [name for key, name in titles_by_key.items() if "date" in key]:
        raise FileFormatError(
            f"If the photo's date is in {' or '.join(candidates)}, call that column 'date'."
        )
    return {}


def _get_wound_ids(images: Sequence[Row]) -> dict[int, str]:
    """Return each image's wound id by image id, or else its joined location columns."""
    titles_by_key = patient_metadata.list_columns(images)
    values_by_image_id = defaultdict(list)
    for pattern in _WOUND_COLUMN_PATTERNS:
        for key in filter(pattern.fullmatch, titles_by_key):
            for image_id, value in patient_metadata.get_column_values(images, key).items():
                values_by_image_id[image_id].append(value)
        if values_by_image_id:
            break
    return {image_id: ", ".join(values) for image_id, values in values_by_image_id.items()}


def measure_photo_mask(
    home: Home,
    project: Project,
    image: Image,
    mask: ClassMap,
    wound: str | None = None,
    date: datetime.date | None = None,
) -> Measurement:
    """Measure `mask` with the scale of `image`."""
    scale = find_scale(home, image)
    size = measure_mask(mask, len(project.classes), scale.homography)
    return Measurement(
        photo=image.name,
        stem=image.stem,
        patient=image.patient,
        wound=wound,
        date=date,
        scale=scale.source,
        unit="px" if scale.source == "none" else "cm",
        parts=size.component_count,
        area=round(size.area, 3),
        perimeter=round(size.perimeter, 3),
        length=round(size.length, 3),
        width=round(size.width, 3),
        class_shares={
            name: round(fraction, 4)
            for name, fraction in zip(project.classes, size.class_fractions, strict=True)
        },
    )


def _mark_as_partial(measurement: Measurement, mapping: ClassMapping) -> None:
    """Remove the shares that a partial label of `mapping` does not determine."""
    measurement.partial = describe_partial_label(mapping)
    measurement.is_area_final = len(mapping.class_sets[0]) == 1
    undecided_ids = {i for ids in mapping.class_sets if len(ids) > 1 for i in ids}
    for class_id, name in enumerate(mapping.classes, 1):
        if class_id in undecided_ids or not measurement.is_area_final:
            measurement.class_shares[name] = None


def _build_project_image_filter(project: Project) -> ColumnElement[bool]:
    return (Image.project_id == project.id) & (Image.split != Split.SET_ASIDE)


def _load_metadata_rows(home: Home, project: Project) -> Sequence[Row]:
    query = select(Image.id, Image.patient, Image.details).where(
        _build_project_image_filter(project)
    )
    with home.read() as session:
        return session.execute(query.order_by(Image.id)).all()


def _measure_images(
    home: Home,
    project: Project,
    metadata_rows: Sequence[Row],
    condition: ColumnElement[bool],
    progress: Progress,
) -> Measurements:
    """Measure the labelled images that match `condition`.

    `metadata_rows` cover the whole project, because the date format is inferred from all dates.
    """
    require_capability(project, Capability.MEASUREMENT)
    with home.read() as session:
        images = session.scalars(
            select(Image)
            .where(
                _build_project_image_filter(project),
                condition,
                Image.label_id.is_not(None) | Image.partial_label_id.is_not(None),
            )
            .options(joinedload(Image.label))
            .order_by(Image.id)
        ).all()
    progress("Measuring", 0, len(images))
    try:
        dates, date_problem = _parse_image_dates(metadata_rows), None
    except UserError as error:
        dates, date_problem = {}, f"Dates are left out. {error}"
    wound_ids = _get_wound_ids(metadata_rows)

    def measure_image(image: Image) -> Measurement:
        assert image.known_label
        stored_mask = image.known_label.mask
        mask = load_converted_mask(home, project, stored_mask)
        measurement = measure_photo_mask(
            home, project, image, mask, wound_ids.get(image.id), dates.get(image.id)
        )
        if image.partial_label:
            _mark_as_partial(measurement, get_class_mapping(project, stored_mask.class_version))
        return measurement

    measurements = []
    with protect_from_gc(home):
        for measurement in parallel_map(measure_image, images):
            measurements.append(measurement)
            progress("Measuring", len(measurements), len(images))
    notes = [date_problem] if date_problem else []
    if unscaled_count := sum(measurement.unit == "px" for measurement in measurements):
        notes.append(
            f"{unscaled_count} of {len(measurements)} photos have no scale: their figures are in "
            "pixels, and cannot be compared."
        )
    if partial_count := sum(bool(measurement.partial) for measurement in measurements):
        notes.append(
            f"{partial_count} of {len(measurements)} labels are partial: their sizes cover only "
            "the classes that were drawn, and the shares that they leave open are blank."
        )
    return Measurements(photos=measurements, notes=notes, date_problem=date_problem)


def measure_project(
    home: Home, project: Project, progress: Progress = ignore_progress
) -> Measurements:
    """Measure the label of every photo that is not set aside.

    Sizes are in cm where a photo has a ruler or a scale card, and otherwise in pixels.
    """
    return _measure_images(home, project, _load_metadata_rows(home, project), true(), progress)


def measure_patient(home: Home, project: Project, image: Image) -> Measurements:
    """Measure the labels of `image` and of its patient's other photos."""
    rows = _load_metadata_rows(home, project)
    patient_id = image.patient and normalize_patient_id(image.patient)
    image_ids = [
        row.id for row in rows if row.patient and normalize_patient_id(row.patient) == patient_id
    ]
    condition = Image.id.in_([image.id, *image_ids])
    return _measure_images(home, project, rows, condition, ignore_progress)
