"""Create, find and edit projects."""

from collections.abc import Mapping, Sequence

from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session, joinedload
from sqlalchemy.sql.base import ExecutableOption

from annotator.projects.modality import get_modality
from annotator.projects.users import get_or_create_user
from annotator.storage.class_version import check_class_version
from annotator.storage.home import Home
from annotator.storage.models import (
    OWNER_NAME,
    DeletedProject,
    Event,
    EventType,
    Image,
    Project,
    Round,
)
from annotator.utils.errors import ConflictError, InvalidValueError, NotFoundError

MAX_CLASSES = 32
MAX_NAME_LENGTH = 100
MAX_CRITERIA = 20
MAX_CRITERION_LENGTH = 500


def check_name(parameter: str, name: str) -> None:
    if not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
        raise InvalidValueError(
            parameter,
            f"Project and class names need 1 to {MAX_NAME_LENGTH} printable characters, got "
            f"{name!r}.",
        )


def _check_classes(classes: Sequence[str]) -> None:
    for class_name in classes:
        check_name("classes", class_name)
    folded_names = {class_name.casefold() for class_name in classes}
    if not 0 < len(classes) <= MAX_CLASSES or len(folded_names) < len(classes):
        raise InvalidValueError(
            "classes", f"Name 1 to {MAX_CLASSES} different classes, such as --classes a,b,c."
        )
    if "background" in folded_names:
        raise InvalidValueError(
            "classes", "Omit 'background' from the classes: it is always class 0."
        )


def create_project(
    home: Home,
    name: str,
    preset: str = "wound",
    classes: Sequence[str] | None = None,
    automatic_rounds: bool = False,
) -> Project:
    """Add a project, or return the existing one with this `name`, `preset` and `classes`.

    For a project of cubes, `classes` may extend the existing list. With `automatic_rounds`, a
    running server starts a round of the new project whenever one is due.
    """
    from annotator.projects.presets import load_preset  # only here, as it loads pydantic

    defaults = load_preset(preset)
    name = name.strip()
    classes = (
        defaults.classes
        if classes is None
        else [class_name.strip() for class_name in classes if class_name.strip()]
    )
    check_name("name", name)
    _check_classes(classes)
    criteria = defaults.criteria
    if len(classes) > 1 and len(defaults.classes) == 1:
        criteria = [*criteria, "Each region has the right class."]
    with home.write() as session:
        for other in session.scalars(select(Project)):
            if other.name.casefold() == name.casefold():
                is_compatible = get_modality(other).can_change_classes(other.classes, classes)
                if other.preset == preset.lower() and is_compatible:
                    other.classes = classes
                    return other
                raise ConflictError(
                    "project", f"There is a different project '{other.name}'. Choose another name."
                )
        project = Project(
            name=name, kind=defaults.kind, preset=preset.lower(), classes=classes, criteria=criteria
        )
        project.id = _get_next_project_id(session)
        project.automatic_rounds = automatic_rounds
        session.add(project)
    return project


def _get_next_project_id(session: Session) -> int:
    """SQLite would reuse a deleted project's id, and a script's URL would reach the new one."""
    return 1 + max(
        session.scalar(select(func.max(column))) or 0 for column in (Project.id, DeletedProject.id)
    )


def rename_project(home: Home, project: Project, name: str) -> None:
    """Rename `project`. Its URLs, pseudonyms and earlier exports stay valid."""
    name = name.strip()
    check_name("name", name)
    with home.write() as session:
        for other in session.scalars(select(Project).where(Project.id != project.id)):
            if other.name.casefold() == name.casefold():
                raise ConflictError(
                    "project", f"There is a different project '{other.name}'. Choose another name."
                )
        stored = session.get_one(Project, project.id)
        if stored.name != name:
            details = {"from": stored.name, "to": name}
            record_change(session, project, EventType.RENAMED, details, OWNER_NAME)
            stored.name = name
    project.name = name


def list_projects(home: Home) -> list[Project]:
    with home.read() as session:
        return list(session.scalars(select(Project).order_by(Project.name)))


def find_project(home: Home, name: str | None = None) -> Project:
    """Return the project called `name`, ignoring case, or else the home's only project."""
    projects = list_projects(home)
    if not projects:
        raise NotFoundError(
            "project", name, "This home has no project. Create one with `annotator init NAME`."
        )
    matches = [
        project
        for project in projects
        if name is None or project.name.casefold() == name.casefold()
    ]
    advice = f"Choose with --project: {', '.join(project.name for project in projects)}."
    if not matches:
        raise NotFoundError("project", name, f"There is no project '{name}'. {advice}")
    if len(matches) > 1:
        raise InvalidValueError("project", f"This home has several projects. {advice}")
    return matches[0]


def list_images(session: Session, project: Project, *options: ExecutableOption) -> Sequence[Image]:
    check_class_version(session, project.id, project.class_version)
    return session.scalars(
        select(Image)
        .where(Image.project_id == project.id)
        .options(joinedload(Image.label), *options)
        .order_by(Image.id)
    ).all()


def get_round_lock_name(project: Project) -> str:
    """Return the name of the lock that a running round holds."""
    return f"round-{project.key}"


def select_rounds(project: Project) -> Select[Round]:
    """Return a query for the numbered rounds of `project`, without its draft models."""
    return select(Round).where(Round.project_id == project.id, Round.number.is_not(None))


def get_latest_round(session: Session, project: Project) -> Round | None:
    return session.scalar(select_rounds(project).order_by(Round.number.desc()).limit(1))


def get_latest_draft(session: Session, project: Project) -> Round | None:
    query = select(Round).where(Round.project_id == project.id, Round.number.is_(None))
    query = query.where(Round.class_version >= project.refined_class_version)
    return session.scalar(query.order_by(Round.id.desc()).limit(1))


def get_round_in_use(session: Session, project: Project) -> Round | None:
    return session.scalar(
        select(Round)
        .join(Project, Project.model_round_id == Round.id)
        .where(Project.id == project.id)
    )


def record_change(
    session: Session, project: Project, kind: EventType, details: Mapping[str, object], by: str
) -> None:
    """Add a change of the project's settings, made by the user named `by`, to its audit trail."""
    user_id = get_or_create_user(session, by).id
    session.add(Event(project_id=project.id, user_id=user_id, kind=kind, details=dict(details)))


def set_criteria(
    home: Home, project: Project, criteria: Sequence[str], by: str = OWNER_NAME
) -> None:
    """Start a new version of the criteria. Earlier verdicts keep theirs."""
    lines = [line.strip() for line in criteria if line.strip()]
    if not 0 < len(lines) <= MAX_CRITERIA or max(map(len, lines)) > MAX_CRITERION_LENGTH:
        raise InvalidValueError(
            "criteria",
            f"Write 1 to {MAX_CRITERIA} criteria, one per line, "
            f"of up to {MAX_CRITERION_LENGTH} characters.",
        )
    with home.write(project) as session:
        stored = session.get_one(Project, project.id)
        if lines != stored.criteria:
            details = {
                "version": stored.criteria_version + 1,
                "from": " | ".join(stored.criteria),
                "to": " | ".join(lines),
            }
            record_change(session, project, EventType.CRITERIA_CHANGED, details, by)
            stored.criteria_history = [*stored.criteria_history, stored.criteria]
            stored.criteria = lines
    project.criteria, project.criteria_history = stored.criteria, stored.criteria_history
