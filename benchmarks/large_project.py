"""A project with rows for very many photos. The photos have no files, and share one mask."""

from collections import defaultdict
from itertools import batched

import numpy as np
from sqlalchemy import insert, select, update

from annotator.imaging import image_io
from annotator.imaging.masks import store_mask
from annotator.projects.repository import create_project
from annotator.review.ranking import rank_whole_queue
from annotator.storage.home import Home
from annotator.storage.models import (
    Base,
    Image,
    Label,
    Mask,
    Origin,
    Project,
    Proposal,
    get_utc_now,
)
from tests.support import add_photos, generate_sample, make_square_masker, publish_masks

_FIRST_ID = 10  # above the ids of the two real photos' rows


def create_large_project(home: Home, photo_count: int, label_count: int) -> Project:
    """Create `photo_count` photos. `label_count` have a label; the rest have an open proposal."""
    project = create_project(home, "large")
    add_photos(home, project, [0], masks=True)
    add_photos(home, project, [1])
    publish_masks(home, project, make_square_masker(20))
    rng = np.random.default_rng(0)
    pixels, mask = generate_sample(2, (512, 512))
    mask_sha256 = store_mask(home, mask)
    image_defaults = {
        "project_id": project.id,
        "width": 512,
        "height": 512,
        "created_at": get_utc_now(),
        "thumbnail": image_io.compute_thumbnail(pixels),
    }
    with home.write() as session:
        template = session.scalars(select(Proposal)).one()
        assert template.features is not None
        proposal_defaults = {
            "project_id": project.id,
            "round_id": template.round_id,
            "required_verdicts": 1,
            "remaining_verdicts": 1,
        }
        for row_ids in batched(range(_FIRST_ID, _FIRST_ID + photo_count), 5000, strict=False):
            rows: dict[type[Base], list[dict[str, object]]] = defaultdict(list)
            for row_id in row_ids:
                is_labelled = row_id % photo_count < label_count
                origin = Origin.IMPORTED if is_labelled else Origin.MODEL
                ids = {"id": row_id, "image_id": row_id}
                rows[Image].append({**image_defaults, **_build_image_identity(row_id)})
                rows[Mask].append({**ids, "sha256": mask_sha256, "origin": origin})
                if is_labelled:
                    rows[Label].append({**ids, "mask_id": row_id, "user_id": 1})
                else:
                    features = {
                        name: value * rng.uniform(0.9, 1.1)
                        for name, value in template.features.items()
                    }
                    rows[Proposal].append(
                        {**proposal_defaults, **ids, "mask_id": row_id, "features": features}
                    )
            for table, table_rows in rows.items():
                session.execute(insert(table), table_rows)
        session.execute(
            update(Image)
            .where(Image.id.in_(select(Label.image_id)), Image.id >= _FIRST_ID)
            .values(label_id=Image.id)
        )
    rank_whole_queue(home, project)
    return project


def _build_image_identity(image_id: int) -> dict[str, object]:
    return {
        "id": image_id,
        "name": f"{image_id}.jpg",
        "stem": str(image_id),
        "patient": f"P{image_id // 5}",
        "sha256": f"{image_id:064}",
        "duplicate_group": str(image_id),
    }
