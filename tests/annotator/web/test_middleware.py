from unittest.mock import Mock

import pytest

from annotator.utils import errors
from annotator.web.views import review


@pytest.mark.parametrize(
    ("error", "expected_status", "is_permanent"),
    [
        (errors.NotFoundError("proposal", 1, "Message."), 404, True),
        (errors.ConflictError("project", "Message."), 409, True),
        (errors.BusyError("lock", "Message."), 409, False),
        (errors.LimitExceededError("pixels", 1, "Message."), 413, True),
        (errors.PermissionDeniedError("ann", "Message."), 403, True),
        (errors.InvalidValueError("count", "Message."), 422, True),
        (errors.FileFormatError("it is empty"), 422, True),
    ],
)
def test_error_class_selects_status(
    owner_client, monkeypatch, error, expected_status, is_permanent
):
    monkeypatch.setattr(review, "_build_queue_response", Mock(side_effect=error))
    response = owner_client.post("/projects/1/api/queue", json={})
    assert response.status_code == expected_status
    assert response.json == {"error": str(error), "is_permanent": is_permanent}


def test_malformed_request_is_permanent_error(owner_client):
    response = owner_client.post("/projects/1/api/verdicts", json={})
    assert (response.status_code, response.json["is_permanent"]) == (422, True)
