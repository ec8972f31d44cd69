"""The demo, then the loop with default settings, through the commands and a browser."""

import json
import zipfile

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from tests.reviewing import view_and_press, wait_until_saved
from tests.support import generate_sample, run_command, run_server, write_photos


def test_demo_import_review_round_and_export(tmp_path, input_directory, page):
    project_options = ("--home", tmp_path / "demo", "--project", "Generated wounds")

    def get_status():
        return json.loads(run_command("status", "--json", *project_options).stdout)

    with run_server("demo", *project_options[:2], "--port", 0, "--no-browser") as sign_in_url:
        assert (get_status()["labelled"], get_status()["pending"]) == (14, 30)
        page.goto(sign_in_url)
        accepted_names = []
        for key in "aaraas":
            page.wait_for_selector("#review[data-seen]")
            if key == "a":
                accepted_names.append(page.inner_text("#name"))
            view_and_press(page, key)
        wait_until_saved(page)
        run_command("import", write_photos(input_directory, [100, 101]), *project_options)

        page.get_by_role("link", name="Project", exact=True).click()
        page.get_by_role("button", name="Start round 2").click()
        expect(page.locator("#round-message")).to_contain_text(" left", timeout=120_000)
        expect(page.get_by_role("button", name="Start round 3")).to_be_enabled(timeout=600_000)
        expect(page.locator("tbody tr")).to_contain_text(["2 (in use)", "4 of 5 judged"])
        with page.expect_download() as download:
            page.get_by_role("button", name="Download the data set").click()
        archive = zipfile.ZipFile(download.value.path())

    second_round = json.loads(run_command("round", "show", 2, "--json", *project_options).stdout)
    assert (second_round["labels"], get_status()["pending"]) == (18, 28)
    assert second_round["test"]["dice"] > 0.9
    first_round = json.loads(run_command("round", "show", 1, "--json", *project_options).stdout)
    assert first_round["test"]["dice"] > 0.9
    run_command("export", tmp_path / "out", *project_options)
    assert len(list((tmp_path / "out/deepskin_masks").iterdir())) == 14 + 4
    for name in accepted_names:
        mask_path = f"deepskin_masks/{name.removesuffix('.jpg')}.png"
        mask = np.asarray(Image.open(tmp_path / "out" / mask_path)) > 0
        expected_mask = generate_sample(int(name[10:12]), (640, 480))[1] > 0
        assert np.count_nonzero(mask != expected_mask) <= 0.2 * expected_mask.sum()
        assert archive.read(mask_path) == (tmp_path / "out" / mask_path).read_bytes()
