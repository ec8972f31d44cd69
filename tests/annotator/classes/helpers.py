import uuid

import numpy as np

from annotator.datasets.importing import ImportOptions, import_folder
from annotator.imaging.masks import encode_mask_file, load_mask
from annotator.projects.maintenance import check_home
from annotator.projects.repository import list_images
from annotator.review.label_resolution import recompute_image_state
from tests.support import SAMPLE_SIZE, list_queue, write_photos


def draw_bands(*class_ids):
    """Return a mask with adjacent bands of 20 by 40 pixels, one for each of `class_ids`."""
    mask = np.zeros(SAMPLE_SIZE[::-1], np.uint8)
    for index, class_id in enumerate(class_ids):
        mask[20:60, 20 * index + 20 : 20 * index + 40] = class_id
    return mask


def add_labelled_photos(home, project, masks_by_seed, **options):
    """Import `p<seed>.png` with each mask, and return the directory."""
    directory = write_photos(home.directory.parent / uuid.uuid4().hex, masks_by_seed)
    for seed, mask in masks_by_seed.items():
        content = encode_mask_file(mask, len(project.classes))
        (directory / f"p{seed}_mask.png").write_bytes(content)
    assert not import_folder(home, project, directory, ImportOptions(**options)).problems
    return directory


def get_open_proposals(home, project):
    return {proposal.image.name: proposal for proposal in list_queue(home, project)}


def get_open_masks(home, project):
    proposals = get_open_proposals(home, project)
    return {name: load_mask(home, proposal.mask.sha256) for name, proposal in proposals.items()}


def assert_replay_changes_nothing(home, project):
    def get_state():
        with home.read() as session:
            labels = [(i.label_id, i.partial_label_id) for i in list_images(session, project)]
        return labels, sorted(proposal.id for proposal in list_queue(home, project))

    expected = get_state()
    with home.write(project) as session:
        for image in list_images(session, project):
            recompute_image_state(home, session, image)
    assert get_state() == expected
    assert not check_home(home).damage
