"""Generate the files of an export."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from pkgutil import resolve_name

from annotator.datasets.exporting.options import ExportOptions
from annotator.datasets.exporting.provenance import ProvenanceIndex
from annotator.datasets.exporting.release_changes import format_changes
from annotator.datasets.exporting.releases import ReleaseBuilder
from annotator.datasets.exporting.round_history import RoundHistory
from annotator.formats import citation, data_card
from annotator.formats.manifest import (
    MANIFEST_FILENAME,
    MANIFEST_FORMAT,
    ClassEntry,
    LabelEntry,
    Manifest,
    PartialLabelEntry,
    PhotoEntry,
)
from annotator.formats.provenance import Provenance, embed_in_png
from annotator.formats.registry import get_writers
from annotator.formats.writer import (
    PARTIAL_LABEL_DIRECTORY,
    DatasetInfo,
    DatasetWriter,
    ExportItem,
    Files,
    ItemPaths,
)
from annotator.imaging import image_io
from annotator.imaging.masks import encode_mask_file, format_hex_colour, get_class_colour, load_mask
from annotator.projects import pseudonyms
from annotator.projects.class_mapping import get_class_mapping
from annotator.projects.modality import Capability, get_modality, require_capability
from annotator.projects.redaction import Redactor
from annotator.projects.repository import list_images
from annotator.projects.splits import choose_export_validation_ids, has_human_label
from annotator.storage.blob_store import hash_bytes
from annotator.storage.home import Home
from annotator.storage.models import OWNER_NAME, Image, Label, Project, Split
from annotator.utils.errors import ConflictError, InvalidValueError
from annotator.utils.formatting import format_count
from learner.core.parallel import parallel_map
from learner.core.types import Progress


class ExportBuilder:
    """A snapshot of the project to export. `generate_files` completes `manifest`."""

    def __init__(self, home: Home, project: Project, options: ExportOptions) -> None:
        writers = get_writers()
        if options.format not in writers:
            raise InvalidValueError("format", f"Choose a format from: {', '.join(writers)}.")
        if options != ExportOptions():
            require_capability(project, Capability.EXPORT_OPTIONS)
        if options.publish and options.details:
            raise InvalidValueError(
                "details", "What is published has no details of patients. Drop --details."
            )
        self.home, self.project = home, project
        self.publish, self.details = options.publish, options.details
        writer_class: type[DatasetWriter] = resolve_name(writers[options.format])
        self.writer = writer_class(DatasetInfo(project.name, project.classes))
        self._round_history = None
        self.redactor = Redactor(home)
        with home.read() as session:
            images = list_images(session, project)
            self._provenance_index = ProvenanceIndex(session, project, options.publish)
            if self.writer.includes_rounds:
                self._round_history = RoundHistory(home, session, project, self._provenance_index)

        self._cohort_counts = Counter(
            i.cohort for i in images if i.split == Split.TEST and i.cohort
        )
        if self.publish:  # another site's photos are not this project's to publish
            images = [image for image in images if not image.cohort]
        for image in images:  # format 1 left a model's mask as the label of a later test photo
            if image.split == Split.TEST and not has_human_label(image):
                image.label = None
        self.images = [
            image
            for image in images
            if image.split != Split.SET_ASIDE
            and self.writer.accepts_image(image.split, image.label is not None)
        ]
        self._omitted_partial_count = sum(
            image.partial_label is not None for image in images if image.split != Split.SET_ASIDE
        ) - sum(image.partial_label is not None for image in self.images)
        if not self.images:
            message = "This project has no photos to export. Add some with `annotator import`."
            if any(image.split != Split.SET_ASIDE for image in images):
                message = (
                    f"The format {options.format} has only photos with a complete label, and this "
                    "project has none. Label some, or choose another format."
                )
            raise ConflictError("project", message)
        if self.publish:  # import order would reveal dates and related photos
            self.images.sort(key=self._get_stem)
        self._needs_validation = self.writer.requires_validation and not any(
            image.split == Split.VALIDATION for image in self.images
        )
        self._validation_ids = (
            choose_export_validation_ids(images) if self._needs_validation else set()
        )
        self.release = None
        if self.publish:
            accepts_image = self.writer.accepts_image
            self.release = ReleaseBuilder(
                home, project, options, images, self.redactor, accepts_image
            )
        self.directories: Sequence[str] = ()  # created even if they stay empty
        self.manifest = Manifest(
            format=MANIFEST_FORMAT,
            layout=options.format,
            project=project.name,
            source=pseudonyms.hash_project(project),
            classes=[
                ClassEntry(
                    number=class_id, name=name, colour=format_hex_colour(get_class_colour(class_id))
                )
                for class_id, name in enumerate(project.classes, 1)
            ],
            criteria=project.criteria,
            release=self.release.info if self.release else None,
        )
        get_modality(project).configure_export(self)

    def generate_files(self, progress: Progress) -> Iterator[tuple[str, bytes]]:
        """Yield each file's name and content. The manifest comes last."""
        for name, content in get_modality(self.project).generate_export(self, progress):
            self.manifest.files[name] = hash_bytes(content)
            yield name, content
        yield MANIFEST_FILENAME, self.manifest.model_dump_json(indent=1).encode()

    def generate_notes(self) -> Iterator[str]:
        """Yield a sentence for each way in which the directories differ from the project's sets."""
        if self._validation_ids:
            yield (
                "The project has no validation set, so the export's validation directory has "
                f"{format_count(len(self._validation_ids), 'photo')} from the pool."
            )
        elif self._needs_validation:
            yield (
                "The validation directory is empty, so a trainer will refuse this export: it needs "
                "labels of at least two patients, including a mask that a person made."
            )
        if self._omitted_partial_count:
            yield (
                f"This format omits {format_count(self._omitted_partial_count, 'photo')} whose "
                "label is from before a class was added or split."
            )
        for cohort, photo_count in sorted(self._cohort_counts.items()):
            description = f"The cohort {cohort} ({format_count(photo_count, 'photo')})"
            if self.publish:
                yield f"{description} is not published."
            else:
                yield f"{description} is with the test set; the manifest's `cohort` identifies it."

    def record_version(self, by: str = OWNER_NAME) -> None:
        """Record a numbered version, once its files are generated and before they are output."""
        if self.release:
            self.release.record_version(hash_bytes(self.manifest.model_dump_json().encode()), by)

    def generate_photo_files(self, progress: Progress) -> Iterator[tuple[str, bytes]]:
        for done_count, (entry, files) in enumerate(
            parallel_map(self._export_photo, enumerate(self.images, 1)), 1
        ):
            progress("Writing files", done_count, len(self.images))
            self.manifest.photos.append(entry)
            yield from files
        labels = [photo.label for photo in self.manifest.photos if photo.label]
        versions = sorted({label.criteria_version for label in labels if label.criteria_version})
        self.manifest.criteria_versions = {
            version: self.project.get_criteria(version) for version in versions
        }
        yield from self.writer.finalize()
        if release := self.release:
            summary = data_card.format_summary(self.manifest)
            yield data_card.CITATION_FILENAME, citation.format_citation(release.info, summary)
            yield data_card.CHANGES_FILENAME, format_changes(release.changes)
            yield data_card.DATA_CARD_FILENAME, data_card.format_data_card(self.manifest)
            yield data_card.CHECKSUMS_FILENAME, data_card.format_checksums(self.manifest)

    def _get_stem(self, image: Image) -> str:
        return pseudonyms.hash_image(self.project, image.sha256) if self.publish else image.stem

    def _create_item(self, number: int, image: Image) -> ExportItem:
        content, image_format = self.redactor.read_file(image)
        suffixes = image_io.SUFFIXES_BY_FORMAT[image_format]
        suffix = PurePosixPath(image.name).suffix
        if self.publish or suffix.lower() not in suffixes:
            suffix = suffixes[0]
        mask = provenance = None
        if label := image.label:
            mask = load_mask(self.home, label.mask.sha256)
            provenance = self._provenance_index.describe_mask(label.mask, mask, label)
        history = self._round_history
        return ExportItem(
            number=number,
            stem=self._get_stem(image),
            suffix=suffix,
            content=content,
            size=image.size,
            split=Split.VALIDATION if image.id in self._validation_ids else image.split,
            mask=mask,
            provenance=provenance,
            training_masks=history.load_training_masks(image.id) if history else (),
            proposed_masks=history.load_proposed_masks(image.id) if history else (),
        )

    def _export_photo(self, numbered_image: tuple[int, Image]) -> tuple[PhotoEntry, Files]:
        number, image = numbered_image
        item = self._create_item(number, image)
        paths, files = self.writer.write_item(item)
        entry = PhotoEntry(
            file=paths.photo,
            original_name=image.name,
            original_sha256=image.sha256,
            split=image.split,
            cohort=image.cohort,
            patient=image.patient,
            other_patients=image.other_patients,
            details=image.details if self.details else {},
            redacted=self.redactor.find_boxes(image),
            label=self._build_label_entry(image, paths, item.provenance),
        )
        if image.partial_label:
            name = f"{item.choose_name(PARTIAL_LABEL_DIRECTORY)}/{item.stem}.png"
            entry.partial_label, content = self._export_partial_label(image.partial_label, name)
            files = [*files, (name, content)]
        return self._pseudonymize_entry(entry) if self.publish else entry, files

    def _export_partial_label(self, label: Label, name: str) -> tuple[PartialLabelEntry, bytes]:
        """Return the entry and the file of `label`, in the classes that it was drawn for."""
        mapping = get_class_mapping(self.project, label.mask.class_version)
        classes, mask = list(mapping.source_classes), load_mask(self.home, label.mask.sha256)
        provenance = self._provenance_index.describe_mask(label.mask, mask, label)
        content = embed_in_png(
            encode_mask_file(mask, len(classes)), provenance.model_copy(update={"classes": classes})
        )
        candidates = [list(class_ids) for class_ids in mapping.class_sets]
        return PartialLabelEntry(file=name, classes=classes, candidates=candidates), content

    def _build_label_entry(
        self, image: Image, paths: ItemPaths, provenance: Provenance | None
    ) -> LabelEntry | None:
        if not (label := image.label) or not paths.label or not provenance:
            return None
        return LabelEntry(
            file=paths.label,
            origin=label.mask.origin,
            how="accepted" if label.verdict_id else "imported",
            tools=label.mask.tools,
            by=self._provenance_index.get_reader_names(label.mask, label),
            at=label.created_at,
            model_round=self._provenance_index.get_round_number(label.mask),
            criteria_version=self._provenance_index.get_criteria_version(label),
            status=provenance.status,
            fingerprint=paths.fingerprint or provenance.fingerprint,
            model_sha256=provenance.model_sha256,
            mask_sha256=provenance.mask_sha256,
        )

    def _pseudonymize_entry(self, entry: PhotoEntry) -> PhotoEntry:
        entry.original_name = entry.original_sha256 = None
        entry.patient = entry.patient and pseudonyms.hash_patient(self.project, entry.patient)
        other_patients = {
            pseudonyms.hash_patient(self.project, name) for name in entry.other_patients
        }
        entry.other_patients = sorted(other_patients - {str(entry.patient)})
        if entry.label:
            entry.label.at = None
            entry.label.by = [pseudonyms.hash_reader(self.project, name) for name in entry.label.by]
        return entry
