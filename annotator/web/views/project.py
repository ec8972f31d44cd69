"""The list of projects, and a project's page."""

import io

from flask import (
    Blueprint,
    Response,
    abort,
    g,
    redirect,
    render_template,
    request,
    send_file,
    url_for,
)
from flask.typing import ResponseReturnValue

from annotator.analysis.measurement.aruco_marker import render_marker_sheet
from annotator.formats.registry import get_writers
from annotator.projects.accounts import can_view_project
from annotator.projects.modality import Capability
from annotator.projects.repository import create_project, list_projects, set_criteria
from annotator.review import manual_annotation
from annotator.review.project_status import project_status
from annotator.review.queue import count_pending
from annotator.rounds.records import describe_mixed_sets, list_rounds
from annotator.rounds.scheduler import is_model_pinned, set_automatic_rounds
from annotator.utils.errors import UserError
from annotator.web.access import Role, require_role
from annotator.web.context import (
    create_project_blueprint,
    get_current_user,
    get_home,
    get_project,
)

index_blueprint = Blueprint("index", __name__)
blueprint = create_project_blueprint("project", __name__)


@index_blueprint.get("/")
@require_role(Role.SIGNED_IN)
def show_index() -> ResponseReturnValue:
    home = get_home()
    visible_projects = [
        project for project in list_projects(home) if can_view_project(get_current_user(), project)
    ]
    if len(visible_projects) == 1:
        return redirect(url_for("project.show_page", project_id=visible_projects[0].id))
    return render_template(
        "projects.html", projects=[(p, project_status(home, p)) for p in visible_projects]
    )


@index_blueprint.route("/new-project", methods=["GET", "POST"])
@require_role(Role.SIGNED_IN)
def add_project() -> ResponseReturnValue:
    """A project that is made here starts its own rounds, as its users may have no terminal."""
    if not get_current_user().is_home_owner:
        abort(403, "Only the owner of this server can add a project.")
    if request.method == "GET":
        return render_template("new_project.html")
    try:
        project = create_project(
            get_home(), request.form["name"], request.form["preset"], automatic_rounds=True
        )
    except UserError as error:
        return render_template("new_project.html", error=error), 422
    return redirect(url_for("project.show_page", project_id=project.id))


@blueprint.get("/")
@require_role(Role.MEMBER)
def show_page() -> str:
    status = project_status(get_home(), get_project(), on_page=True)
    rounds = list_rounds(get_home(), get_project())
    with get_home().read() as session:
        is_pinned = is_model_pinned(session, get_project())
    offers_test_set = (
        get_current_user().is_owner
        and not status.test
        and g.modality.supports(Capability.HELD_OUT_SPLITS)
    )
    return render_template(
        g.modality.project_template,
        status=status,
        formats=get_writers(),
        own_pending_count=count_pending(get_home(), get_project(), get_current_user().id),
        unlabelled_test_count=manual_annotation.count_unlabelled_test_images(
            get_home(), get_project()
        ),
        test_size=manual_annotation.suggest_test_size(get_home(), get_project())
        if offers_test_set
        else 0,
        rounds=rounds,
        learners=g.modality.get_learners().list_round_learners(),
        set_notes=describe_mixed_sets(rounds),
        is_model_pinned=is_pinned,
    )


@blueprint.get("/plots/<any(dice, acceptance):kind>.svg")
@require_role(Role.MEMBER)
def get_plot(kind: str) -> Response:
    from annotator.analysis.plots import Point, plot_rounds  # Matplotlib is slow to import

    rounds = list_rounds(get_home(), get_project())
    if kind == "dice":
        label = g.modality.score_name
        series = {
            "test": [
                Point(r.number, r.test.dice, r.get_set_label("test")) for r in rounds if r.test
            ],
            "folds": [
                Point(r.number, r.folds.oa, r.get_set_label("folds")) for r in rounds if r.folds
            ],
            "validation": [
                Point(r.number, r.validation.dice, r.get_set_label("validation"))
                for r in rounds
                if r.validation
            ],
            "common test photos": [
                Point(r.number, r.common_test.dice) for r in rounds if r.common_test
            ],
        }
    else:
        label = "Acceptance rate"
        series = {
            "accepted": [
                Point(r.number, r.acceptance_rate) for r in rounds if r.acceptance_rate is not None
            ]
        }
    svg = plot_rounds(
        {name: values for name, values in series.items() if values}, len(rounds) or 1, label
    )
    return Response(svg, mimetype="image/svg+xml")


@blueprint.post("/criteria")
@require_role(Role.OWNER)
def update_criteria() -> ResponseReturnValue:
    set_criteria(
        get_home(), get_project(), request.form["criteria"].splitlines(), by=get_current_user().name
    )
    return redirect(url_for(".show_page"))


@blueprint.post("/first-photos")
@require_role(Role.OWNER)
def enqueue_seed_images() -> ResponseReturnValue:
    manual_annotation.enqueue_seed_images(get_home(), get_project())
    return redirect(url_for("review.show_page"))


@blueprint.post("/test-photos")
@require_role(Role.OWNER)
def enqueue_test_images() -> ResponseReturnValue:
    manual_annotation.enqueue_test_images(
        get_home(), get_project(), request.form.get("photos", 0, type=int)
    )
    return redirect(url_for("review.show_page"))


@blueprint.post("/automatic-rounds")
@require_role(Role.OWNER)
def save_automatic_rounds() -> ResponseReturnValue:
    set_automatic_rounds(get_home(), get_project(), request.form["enabled"] == "true")
    return redirect(url_for(".show_page"))


@blueprint.get("/scale-cards.pdf")
@require_role(Role.MEMBER)
def download_scale_cards() -> Response:
    return send_file(
        io.BytesIO(render_marker_sheet()), "application/pdf", download_name="scale-cards.pdf"
    )
