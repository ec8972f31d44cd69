import threading

import pytest

from annotator.web import create_app
from annotator.web.server import open_server
from tests.annotator.web.clients import (
    create_member_client,
)
from tests.support import (
    add_photos,
    make_square_masker,
    publish_masks,
)


@pytest.fixture
def proposals(home, project):
    """Queue proposals for p1 to p12, in that order."""
    add_photos(home, project, [0], masks=True)
    add_photos(home, project, range(1, 10))
    add_photos(home, project, range(10, 13))
    publish_masks(home, project, make_square_masker(10, 60, 40))


@pytest.fixture
def app(home):
    return create_app(home, "the-token")


@pytest.fixture
def sign_in_url(home):
    with open_server(home, "127.0.0.1", 0, by_worker=True) as running_server:
        threading.Thread(target=running_server.server.serve, daemon=True).start()
        yield running_server.sign_in_url


@pytest.fixture
def owner_client(app, home, project):
    """A client signed in as eve, who owns `project` but not the home."""
    return create_member_client(app, home, "eve", project, is_owner=True)
