"""Setting a scale from a ruler."""

import pytest

from annotator.analysis.measurement.scales import Ruler, RulerError, set_ruler
from tests.support import add_photos, get_images, get_owner_id


def test_set_ruler_refuses_coincident_points(home, project):
    add_photos(home, project, [3])
    image = get_images(home, project)["p3.png"]
    with pytest.raises(RulerError) as raised:
        set_ruler(home, image, get_owner_id(home), Ruler(x1=5, y1=5, x2=5, y2=5, cm=5))
    assert raised.value.field == "x2"
