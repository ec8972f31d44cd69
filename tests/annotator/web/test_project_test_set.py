"""The project page's forms for the first photos and the test set."""

import re
from itertools import count, islice

import pytest
from sqlalchemy import func, select

from annotator.review.manual_annotation import enqueue_test_images
from annotator.storage.models import Proposal, Split
from tests.annotator.web.clients import create_member_client
from tests.support import add_photos, get_images, judge_proposal, list_queue

SMALL_SIZE = (64, 48)


def add_patients(home, project, photo_counts):
    seeds = count()
    for patient, photo_count in enumerate(photo_counts):
        add_photos(
            home, project, islice(seeds, photo_count), size=SMALL_SIZE, patient=f"n{patient}"
        )


def get_page_url(client):
    return client.get("/").location


def get_suggested_size(client):
    return int(re.search(r'name="photos" value="(\d+)"', client.get(get_page_url(client)).text)[1])


@pytest.mark.parametrize(
    "photo_counts",
    [[3] * 12, [1] * 16, [1, 1], [19, 21], [1, 17, 17, 17], [9, 1, 1, 2, 5, 1, 3], [2] * 20],
    ids=str,
)
def test_suggested_test_size_works_after_boxing_first_photos(app, home, project, photo_counts):
    add_patients(home, project, photo_counts)
    client = create_member_client(app, home, "lead", project, is_owner=True)
    initial_size = get_suggested_size(client)
    assert client.post(f"{get_page_url(client)}first-photos").status_code == 302
    for proposal in list_queue(home, project):
        judge_proposal(home, project, proposal, "accept", nothing_here=True)

    size = get_suggested_size(client)
    assert size >= initial_size
    response = client.post(f"{get_page_url(client)}test-photos", data={"photos": size})
    assert response.status_code == 302
    images = get_images(home, project).values()
    test_images = [image for image in images if image.split == Split.TEST]
    labelled_images = [image for image in images if image.label]
    assert size <= len(test_images) <= 1.5 * size
    assert len(labelled_images) == min(16, len(images) - len(test_images))
    assert not {image.patient for image in test_images} & {
        image.patient for image in labelled_images
    }
    assert [proposal.mask.origin for proposal in list_queue(home, project)] == ["blank"] * len(
        test_images
    )


def test_project_page_has_no_test_set_form_without_eligible_patient(app, home, project):
    add_patients(home, project, [6])
    client = create_member_client(app, home, "lead", project, is_owner=True)
    html = client.get(get_page_url(client)).text
    assert ('id="no-test-set"' in html, 'name="photos"' in html) == (True, False)


@pytest.mark.both_databases
def test_enqueue_test_images_queues_each_photo_once_across_batches(home, project, monkeypatch):
    monkeypatch.setattr("annotator.review.manual_annotation._PROPOSALS_PER_TRANSACTION", 2)
    add_photos(home, project, range(10), size=SMALL_SIZE)
    assert enqueue_test_images(home, project, 5) == enqueue_test_images(home, project, 5) == 5
    with home.read() as session:
        assert session.scalar(select(func.count(Proposal.id))) == 5
