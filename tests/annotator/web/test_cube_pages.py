"""The cube, protocol and review pages of a spectral project."""

from itertools import count

import numpy as np
import pytest
from playwright.sync_api import expect

from annotator.cli.demo_data import create_pig_skin_demo
from annotator.datasets.removal import exclude_image
from annotator.review import region_composition
from annotator.rounds.pipeline import run_round
from annotator.spectral.protocol.table import import_protocol
from annotator.spectral.protocol.validation import check_protocol
from annotator.spectral.synthetic import simulate_sample, write_samples
from annotator.storage.models import Mask, Proposal
from learner.metrics.segmentation import compute_mask_dice
from tests.annotator.web.accessibility import find_serious_violations
from tests.cubes import (
    add_cubes,
    generate_raw_counts,
    import_protocol_rows,
    mark_box,
    propose_region,
    write_envi,
)
from tests.reviewing import (
    drag_mouse,
    expect_repair,
    to_screen_point,
    view_and_press,
    wait_until_saved,
)
from tests.support import get_images, get_labels, judge_proposal, list_queue

CUBE_SIZE = (144, 96)


def add_mark(page, left, top, side):
    mark_count = page.locator("#marks li").count()
    page.mouse.move(*to_screen_point(page, (left, top), CUBE_SIZE))
    page.mouse.down()
    page.mouse.move(*to_screen_point(page, (left + side, top + side), CUBE_SIZE), steps=3)
    page.mouse.up()
    expect(page.locator("#marks li")).to_have_count(mark_count + 1)


def test_cube_pages_have_no_serious_accessibility_violation(home, sign_in_url, page):
    project = create_pig_skin_demo(home)
    page.goto(sign_in_url)
    for width, height in [(1280, 800), (768, 1024)]:
        page.set_viewport_size({"width": width, "height": height})
        for path in ("", "review", "cubes/1", "protocol", "gallery", "photos/1"):
            assert page.goto(
                f"{sign_in_url.partition('/sign-in')[0]}/projects/{project.id}/{path}"
            ).ok
            assert find_serious_violations(page) == []


def test_marks_of_protocol_piece_lead_to_reviewed_regions(
    home, spectral_project, input_directory, sign_in_url, page
):
    write_samples(input_directory, 1)
    add_cubes(home, spectral_project, input_directory)
    _, truth, boxes = simulate_sample(1)
    page.goto(sign_in_url)
    page.get_by_role("link", name="Protocol").click()
    for name, value in {
        "sample": "<b>s</b>",
        "piece": "1",
        "temperature_c": "300",
        "depth_um": "900",
        "duration_s": "7",
    }.items():
        page.fill(f"[name={name}]", value)
    page.keyboard.press("Enter")
    expect(page.get_by_text("Departs: 7 s, not 6 s")).to_be_visible()

    page.get_by_role("link", name="Gallery").click()
    page.get_by_role("link", name="simulated-1.hdr").click()
    page.wait_for_selector("#review[data-seen]")
    x, y, span, _ = boxes[5]
    add_mark(page, 0.2, 0.2, 3)
    page.keyboard.press("2")
    add_mark(page, x + 1, y + 1, 6)
    add_mark(page, 60, 60, 9)
    page.keyboard.press("u")
    expect(page.locator("#marks li:not(.removed)")).to_have_count(2)
    page.get_by_role("button", name="Piece <b>s</b>/1").click()
    add_mark(page, x + span // 2 - 5, y + span // 2 - 5, 10)
    [label] = get_labels(home, spectral_project).values()
    assert (np.unique(label).tolist(), (label == truth)[label > 0].all()) == ([0, 1, 2, 8], True)

    page.mouse.move(*to_screen_point(page, (20.5, 30.5), CUBE_SIZE))
    expect(page.locator("#spectrum-note")).to_contain_text("x 20, y 30")
    page.locator("#band").fill("259")
    expect(page.locator("#band-name")).to_have_text("1000.0 nm")

    run_round(home, spectral_project, settings={"folds": 0})
    page.get_by_role("link", name="Review").click()
    expect(page.locator("#note")).to_contain_text("Piece <b>s</b>/1 (300 °C)")
    view_and_press(page, "a")
    expect(page.locator("#note")).not_to_contain_text("Piece")
    wait_until_saved(page)
    [label] = get_labels(home, spectral_project).values()
    assert (label == 8)[truth == 8].mean() > 0.7


def open_project_page(page, sign_in_url, project, path):
    page.goto(sign_in_url)
    page.goto(f"{sign_in_url.partition('/sign-in')[0]}/projects/{project.id}/{path}")
    if path.startswith("cubes"):
        page.wait_for_selector("#review[data-seen]")


def drag_box(page, left, top, right, bottom):
    page.mouse.move(*to_screen_point(page, (left, top), CUBE_SIZE))
    page.mouse.down()
    page.mouse.move(*to_screen_point(page, (right, bottom), CUBE_SIZE), steps=3)
    page.mouse.up()


@pytest.fixture
def cube(home, spectral_project, input_directory):
    add_cubes(
        home,
        spectral_project,
        write_envi(input_directory / "a.hdr", generate_raw_counts(shape=(*CUBE_SIZE[::-1], 21))),
    )
    return get_images(home, spectral_project)["a.hdr"]


def list_label_classes(home, spectral_project):
    return [
        np.unique(label[label > 0]).tolist()
        for label in get_labels(home, spectral_project).values()
    ]


def test_pressing_remove_twice_removes_one_mark_which_undo_restores(
    home, spectral_project, cube, sign_in_url, page
):
    for index, name in enumerate(spectral_project.classes[:3]):
        mark_box(home, spectral_project, (20 * index, 0, 20 * index + 9, 9), name)
    open_project_page(page, sign_in_url, spectral_project, f"cubes/{cube.id}")
    remove = page.locator("#marks [name=remove]").first
    removed = page.locator("#marks .removed")
    remove.scroll_into_view_if_needed()
    box = remove.bounding_box()
    centre = (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    # Two clicks on one point within 0.5 s count as one, so each iteration has its own point.
    click_points = ({"x": x, "y": 200} for x in count(100, 50))
    for press, undo in [
        (lambda: page.mouse.click(*centre), lambda: page.keyboard.press("u")),
        (lambda: page.touchscreen.tap(*centre), removed.get_by_role("button", name="Undo").tap),
        (lambda: page.mouse.dblclick(*centre), removed.get_by_role("button", name="Undo").click),
        (lambda: page.keyboard.press("Enter"), lambda: page.keyboard.press("u")),
    ]:
        press()
        expect(removed).to_have_count(1)
        press()
        with page.expect_response("**/marks/at*"):  # this request is queued behind the presses
            page.locator("#view").click(position=next(click_points))
        assert list_label_classes(home, spectral_project) == [[1, 2]]
        undo()
        expect(removed).to_have_count(0)
        assert list_label_classes(home, spectral_project) == [[1, 2, 3]]
        remove.focus()


def test_accepted_region_is_found_by_a_click_and_removed(
    home, spectral_project, input_directory, sign_in_url, page
):
    truth = write_samples(input_directory, 1)["simulated-1"]
    np.save(input_directory / "simulated-1_gt.npy", truth * (np.arange(CUBE_SIZE[0]) % 2 == 0))
    add_cubes(home, spectral_project, input_directory)
    run_round(home, spectral_project, settings={"folds": 0, "steps": 60})
    for region in list_queue(home, spectral_project):
        judge_proposal(home, spectral_project, region, "accept")
    [before] = get_labels(home, spectral_project).values()
    assert before[1, 1] == 1
    open_project_page(page, sign_in_url, spectral_project, "cubes/1")
    page.mouse.click(*to_screen_point(page, (1.5, 1.5), CUBE_SIZE))
    row = page.locator("#marks li:has([aria-pressed=true])")
    expect(row).to_be_in_viewport()
    row.get_by_role("button", name="Remove").click()
    expect(row).to_have_class("removed")
    [after] = get_labels(home, spectral_project).values()
    assert (after[1, 1], np.array_equal(after > 1, before > 1)) == (0, True)


def test_refused_marks_and_conflicts_are_shown(home, spectral_project, cube, sign_in_url, page):
    mark_box(home, spectral_project, (10, 10, 20, 20), "200 °C")
    header = "animal,piece,temperature,cube,x,y,width,height"
    import_protocol_rows(
        home, spectral_project, header, "P,1,100,a,0,0,50,50", "P,2,150,a,50,0,50,50"
    )
    open_project_page(page, sign_in_url, spectral_project, f"cubes/{cube.id}")
    expect(page.locator("#conflicts")).to_contain_text("100 px labelled 200 °C")
    page.keyboard.press("8")
    drag_box(page, 30, 20, 70, 40)
    expect(page.locator("#notice")).to_contain_text("P/1/2 (150 °C)")
    exclude_image(home, spectral_project, cube.id, "blurred")
    page.reload()
    page.wait_for_selector("#review[data-seen]")
    expect(page.locator("#set-aside")).to_be_visible()
    drag_box(page, 110, 60, 120, 70)
    expect(page.locator("#notice")).to_contain_text("a.hdr")
    assert list_label_classes(home, spectral_project) == [[6]]


@pytest.mark.parametrize("mark_count", [1, 2])
def test_mark_with_damaged_file_is_named_and_removable(
    home, spectral_project, cube, sign_in_url, page, mark_count
):
    for index, name in enumerate(spectral_project.classes[:mark_count]):
        mark_id = mark_box(home, spectral_project, (20 * index, 0, 20 * index + 9, 9), name)
    with home.read() as session:
        sha256 = session.get_one(Mask, session.get_one(Proposal, mark_id).agreed_mask_id).sha256
    home.files.get_path(sha256).write_bytes(b"damaged")
    region_composition._load_compressed_region.cache_clear()  # as after a restart
    open_project_page(page, sign_in_url, spectral_project, f"cubes/{cube.id}")
    expect(page.locator("#file-error")).to_be_visible()
    expect(page.locator("#marks li")).to_have_count(mark_count)
    page.locator("#marks li", has_text="Damaged").get_by_role("button", name="Remove").click()
    expect(page.locator("#file-error")).to_be_hidden()
    assert list_label_classes(home, spectral_project) == ([[1]] if mark_count == 2 else [])


def test_repair_into_other_piece_is_refused_on_review_page(
    home, spectral_project, cube, sign_in_url, page
):
    header = "animal,piece,temperature,cube,x,y,width,height"
    import_protocol_rows(
        home, spectral_project, header, "P,1,200,a,0,0,50,50", "P,2,150,a,50,0,50,50"
    )
    region = np.zeros(CUBE_SIZE[::-1], np.uint8)
    region[10:20, 10:52] = (
        spectral_project.classes.index("200 °C") + 1
    )  # the model's own overlap is exempt
    propose_region(home, spectral_project, cube, region)
    open_project_page(page, sign_in_url, spectral_project, "review")
    page.wait_for_selector("#review[data-seen]")
    for key in "---------b":
        page.keyboard.press(key)
    drag_mouse(page, (20, 35), (80, 35), size=CUBE_SIZE)
    expect(page.locator("#notice")).to_contain_text("P/1/2 (150 °C)")
    drag_mouse(page, (10, 35), (30, 35), size=CUBE_SIZE)
    expect(page.locator("#draft-message")).to_be_visible()
    view_and_press(page, "a")
    wait_until_saved(page)
    [label] = get_labels(home, spectral_project).values()
    assert (label[35, [20, 70]] > 0).tolist() == [True, False]


def test_stroke_completes_region_of_its_class_on_review_page(
    home, spectral_project, input_directory, sign_in_url, page
):
    [true_mask] = write_samples(input_directory, 1).values()
    add_cubes(home, spectral_project, input_directory)
    import_protocol(home, spectral_project, input_directory / "protocol.csv")
    [cube] = get_images(home, spectral_project).values()
    expected = true_mask * (true_mask == 8)
    y, x = np.argwhere(expected).mean(0)
    propose_region(home, spectral_project, cube, expected * (np.arange(CUBE_SIZE[0]) < x))
    open_project_page(page, sign_in_url, spectral_project, "review")
    page.wait_for_selector("#review[data-seen]")
    page.keyboard.type("-" * 9)

    with expect_repair(page):
        drag_mouse(page, (x + 4, y - 4), (x + 4, y + 4), size=CUBE_SIZE)
    view_and_press(page, "a")
    wait_until_saved(page)

    [label] = get_labels(home, spectral_project).values()
    assert compute_mask_dice(label, expected) > 0.85


def test_plot_names_unlit_bands_and_leaves_a_gap(
    home, spectral_project, input_directory, sign_in_url, page
):
    white = np.full((4, CUBE_SIZE[0], 21), 3100, np.uint16)
    white[..., 9:12] = 0
    write_envi(input_directory / "white.hdr", white)
    add_cubes(
        home,
        spectral_project,
        write_envi(input_directory / "a.hdr", generate_raw_counts(shape=(*CUBE_SIZE[::-1], 21))),
    )
    open_project_page(page, sign_in_url, spectral_project, "cubes/1")
    expect(page.locator("#unlit-bands")).to_contain_text("670–730 nm")
    page.mouse.move(*to_screen_point(page, (20.5, 30.5), CUBE_SIZE))
    expect(page.locator("#spectrum-note")).to_contain_text("x 20, y 30")
    has_line = page.locator("#spectrum").evaluate(
        """(canvas) => [0.25, 0.5, 0.75].map((fraction) => {
          const x = 44 + fraction * (canvas.width - 54);
          const { data } = canvas.getContext("2d").getImageData(x, 0, 1, canvas.height);
          return data.some((value, i) => i % 4 === 0 && value > 240 && data[i + 3] > 200);
        })"""
    )
    assert has_line == [True, False, True]


def test_number_fields_take_a_decimal_comma(home, spectral_project, cube, sign_in_url, page):
    open_project_page(page, sign_in_url, spectral_project, "protocol")
    for name, text in {"sample": "s", "piece": "1", "force_n": "2,5", "depth_um": "1,250"}.items():
        page.locator(f"[name={name}]").press_sequentially(text)
    page.keyboard.press("Enter")
    expect(page.locator("[name=depth_um]")).to_have_attribute("aria-invalid", "true")
    assert check_protocol(home, spectral_project)[0] == []
    page.fill("[name=depth_um]", "1250")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(1)
    [piece] = check_protocol(home, spectral_project)[0]
    assert (piece.record.force_n, piece.record.depth_um) == (2.5, 1250)

    open_project_page(page, sign_in_url, spectral_project, f"cubes/{cube.id}")
    page.get_by_role("button", name="White plate").click()
    page.locator("#plate-reflectance").clear()
    page.locator("#plate-reflectance").press_sequentially("0,5")
    with page.expect_event("load"):
        drag_box(page, 10, 10, 30, 30)
    assert get_images(home, spectral_project)["a.hdr"].cube["white_reflectance"] == 0.5
