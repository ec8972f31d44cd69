"""Recognise a project's own labels in the files of an import."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from sqlalchemy import select

from annotator.formats.polygons import trace_polygons
from annotator.formats.provenance import Polygon, compute_polygon_fingerprint
from annotator.imaging.masks import load_mask
from annotator.projects import pseudonyms
from annotator.storage.home import Home
from annotator.storage.models import Image, Label, Mask, Project
from learner.core.types import ClassMap


class LabelHistory:
    """Every mask that is or was a label in `project`."""

    def __init__(self, home: Home, project: Project) -> None:
        self._home, self._classes = home, project.classes
        self.project_pseudonym = pseudonyms.hash_project(project)
        self._masks: dict[str, list[Mask]] = defaultdict(list)  # by photo hash and by pseudonym
        query = (
            select(Image.sha256, Mask)
            .join(Mask, Mask.image_id == Image.id)
            .join(Label, Label.mask_id == Mask.id)
            .where(Image.project_id == project.id)
            .order_by(Label.id.desc())
        )
        with home.read() as session:
            rows = session.execute(query).all()
        for photo_sha256, mask in rows:
            self._masks[photo_sha256].append(mask)
            self._masks[pseudonyms.hash_image(project, photo_sha256)].append(mask)
        self.mask_hashes = {mask.sha256 for _, mask in rows}

    def find_label(
        self, photo_keys: Sequence[str], mask: ClassMap, polygons: Sequence[Polygon] | None
    ) -> Mask | None:
        """Return the label that exports as exactly `polygons` if given, else as `mask`.

        `photo_keys` are hashes or pseudonyms that the photo may have.
        """
        if any(x % 1 or y % 1 for _, points in polygons or () for x, y in points):
            return None  # exports have whole coordinates
        fingerprint = compute_polygon_fingerprint(polygons or ())
        for key in dict.fromkeys(photo_keys):
            for stored_mask in self._masks.get(key, []):
                if self._home.files.find_fault(stored_mask.sha256):
                    continue  # this import may be its repair
                pixels = load_mask(self._home, stored_mask.sha256)
                if polygons is None:
                    is_equal = np.array_equal(pixels, mask)
                else:
                    traced = trace_polygons(pixels, self._classes)
                    is_equal = compute_polygon_fingerprint(traced) == fingerprint
                if is_equal:
                    return stored_mask
        return None
