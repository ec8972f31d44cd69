import csv
from datetime import timedelta

from sqlalchemy import select

from annotator.analysis.audit_trail import (
    build_audit_table,
    build_pseudonym_table,
    get_image_history,
)
from annotator.datasets.removal import exclude_image, restore_image
from annotator.projects import accounts
from annotator.projects.membership import remove_member, set_suspended
from annotator.projects.repository import find_project, set_criteria
from annotator.storage.home import Home
from annotator.storage.models import Event, Image, Label, Proposal, Round, Verdict, get_utc_now
from tests.released.release import unpack_home
from tests.support import (
    add_photos,
    get_images,
    get_owner_id,
    judge_proposal,
    list_queue,
    make_square_masker,
    publish_masks,
)


def read_rows(content):
    return list(csv.DictReader(content.decode("utf-8-sig").splitlines()))


def create_proposals(home, project):
    add_photos(home, project, [0], masks=True)
    add_photos(home, project, [1, 2])
    publish_masks(home, project, make_square_masker(10))
    return list_queue(home, project)


def test_audit_table_lists_criteria_of_each_verdict(home, project):
    first, second = create_proposals(home, project)
    set_criteria(home, project, ["Tight.", "Whole."])
    judge_proposal(home, project, first, "accept")
    set_criteria(home, project, ["No shadow."])
    judge_proposal(home, project, second, "reject")
    rows = [row for row in read_rows(build_audit_table(home, project)) if row["criteria"]]
    assert [(row["event"], row["criteria_version"], row["criteria"]) for row in rows] == [
        ("accept", "2", "Tight. | Whole."),
        ("reject", "3", "No shadow."),
    ]


def test_history_lists_no_wound_as_separate_event(home, project):
    proposal = create_proposals(home, project)[0]
    judge_proposal(home, project, proposal, "accept", nothing_here=True)
    entries, _ = get_image_history(home, project, proposal.image_id, get_owner_id(home))
    assert (entries[-1].event, entries[-1].note) == ("no wound", "")


def test_audit_table_of_released_home_flags_unreviewed_labels(tmp_path):
    home = Home(unpack_home(1, "photos", tmp_path) / "home")
    rows = read_rows(build_audit_table(home, find_project(home)))
    unreviewed = [row["photo"] for row in rows if row["event"] == "unreviewed model mask imported"]
    assert unreviewed == ["P013/p26.jpg", "P013/p27.jpg"]
    assert {row["criteria"] for row in rows} == {""}
    assert [row["time_utc"] for row in rows] == sorted(row["time_utc"] for row in rows)


def test_history_order_survives_backward_clock(home, project):
    proposal = create_proposals(home, project)[0]
    judge_proposal(
        home, project, proposal, "undo", undoes=judge_proposal(home, project, proposal, "reject")
    )
    judge_proposal(home, project, proposal, "accept")
    publish_masks(home, project, make_square_masker(12))
    exclude_image(home, project, get_images(home, project)["p2.png"].id, "blurred")
    restore_image(home, project, get_images(home, project)["p2.png"].id)
    judge_proposal(home, project, list_queue(home, project)[0], "accept")
    start = get_utc_now()
    with home.write() as session:
        for table in (Image, Label, Proposal, Verdict, Round, Event):
            for row in session.scalars(select(table)):
                row.created_at = start - (row.created_at - start) - timedelta(hours=1)

    expected = {
        "p0.png": ["mask imported", "trained on", "trained on"],
        "p1.png": ["proposed", "reject", "undo", "accept", "trained on"],
        "p2.png": ["proposed", "proposed", "set aside", "brought back", "accept"],
    }
    rows = read_rows(build_audit_table(home, project))
    for name, image in get_images(home, project).items():
        entries, _ = get_image_history(home, project, image.id, get_owner_id(home))
        assert [entry.event for entry in entries] == ["photo added", *expected[name]]
        assert [row["event"] for row in rows if row["photo"] == name][1:] == expected[name]


def test_audit_table_lists_account_changes_without_tokens(home, project, burn_project):
    tokens = [accounts.add_user(home, "ann", [project]), accounts.reset_password(home, "ann")]
    accounts.add_user(home, "bob", [burn_project])
    accounts.set_role(home, "ann", True)
    for is_disabled in (True, True, False):
        accounts.set_disabled(home, "ann", is_disabled)
    for is_suspended in (True, True, False):
        set_suspended(home, project, "ann", is_suspended)
    remove_member(home, project, "ann")

    content = build_audit_table(home, project)
    assert [(row["event"], row["note"]) for row in read_rows(content)] == [
        ("member added", "user: ann; role: reviewer"),
        ("invited", "user: ann"),
        ("password reset", "user: ann"),
        ("role changed", "user: ann; role: owner"),
        ("disabled", "user: ann; scope: home"),
        ("enabled", "user: ann; scope: home"),
        ("disabled", "user: ann; scope: project"),
        ("enabled", "user: ann; scope: project"),
        ("member removed", "user: ann"),
    ]
    assert not any(token.encode() in content for token in tokens)
    assert b"ann" not in build_audit_table(home, burn_project)


def test_pseudonym_table_lists_only_project_users(home, project, burn_project):
    accounts.add_user(home, "member", [project])
    accounts.add_user(home, "outsider", [burn_project])
    add_photos(home, project, [0], masks=True, reader="Reader A")
    add_photos(home, burn_project, [1], masks=True, reader="Reader B")
    rows = read_rows(build_pseudonym_table(home, project))
    readers = {row["stands_for"] for row in rows if row["pseudonym"].startswith("reader-")}
    assert readers == {"owner", "member", "Reader A"}


def test_audit_table_reports_progress_at_intervals(home, project, monkeypatch):
    monkeypatch.setattr("annotator.analysis.audit_trail._PROGRESS_INTERVAL", 2)
    create_proposals(home, project)
    steps = []
    row_count = len(read_rows(build_audit_table(home, project, lambda *step: steps.append(step))))
    last_stage = steps[-1][0]
    assert [done for stage, done, _ in steps if stage == last_stage] == [
        *range(0, row_count, 2),
        row_count,
    ]
    assert steps[0][0] != last_stage
