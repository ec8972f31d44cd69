import pytest

from annotator.projects.repository import create_project, find_project, list_projects
from annotator.utils.errors import (
    ConflictError,
    InvalidValueError,
    NotFoundError,
)

pytestmark = pytest.mark.both_databases


def test_find_project_ignores_case(home, project, burn_project):
    assert find_project(home, "BURNS").id == burn_project.id
    with pytest.raises(InvalidValueError) as raised:
        find_project(home)
    assert raised.value.parameter == "project" and "burns, wounds" in str(raised.value)
    with pytest.raises(NotFoundError):
        find_project(home, "ulcers")


def test_create_project_is_idempotent(home, project):
    assert create_project(home, "Wounds").id == project.id
    with pytest.raises(ConflictError):
        create_project(home, "wounds", "lesion")
    assert len(list_projects(home)) == 1


@pytest.mark.parametrize("classes", [[], ["a", "A"], ["background", "a"], ["a\nb"]])
def test_create_project_refuses_invalid_classes(home, classes):
    with pytest.raises(InvalidValueError) as raised:
        create_project(home, "x", classes=classes)
    assert raised.value.parameter == "classes"
