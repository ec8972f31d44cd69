import re
import subprocess
from pathlib import Path

import pytest
from PIL import Image

import annotator
from annotator.storage.models import Base
from docs.generate_reference import PAGE_RENDERERS, REFERENCE_DIRECTORY, render_page
from tests.support import COMMAND, run_command, run_server, write_photos

REPOSITORY_ROOT = Path(__file__).parents[1]
DOCS = REPOSITORY_ROOT / "docs"
MARKDOWN_PATHS = sorted(
    [*REPOSITORY_ROOT.glob("*.md"), *DOCS.rglob("*.md"), REPOSITORY_ROOT / "benchmarks/README.md"]
)


def read_python_examples(path):
    return re.findall(r"```python\n(.*?)```", path.read_text("utf-8"), re.S)


def read_prose(path):
    return re.sub(r"```.*?```", "", path.read_text("utf-8"), flags=re.S)


def list_relative_links(path):
    """Return (resolved path, anchor) for each relative link in the Markdown file `path`."""
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_prose(path))
    return [((path.parent / (target or path.name)).resolve(), anchor) for target, anchor in links]


def list_anchors(path):
    """Return the anchors that GitHub generates for the headings of `path`."""
    headings = re.findall(r"^#+ (.*)", read_prose(path), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("filename", PAGE_RENDERERS)
def test_generated_reference_is_current(filename):
    committed_text = (REFERENCE_DIRECTORY / filename).read_text("utf-8")
    assert committed_text == render_page(filename), "Run `python -m docs.generate_reference`."


def test_relative_links_resolve():
    broken_links = [
        (path, target, anchor)
        for path in MARKDOWN_PATHS
        for target, anchor in list_relative_links(path)
        if not target.exists() or (anchor and anchor not in list_anchors(target))
    ]
    assert broken_links == []


def test_readme_links_to_every_page():
    linked_paths = {target for target, _ in list_relative_links(REPOSITORY_ROOT / "README.md")}
    assert {path.resolve() for path in DOCS.rglob("*.md")} - linked_paths == set()


def test_development_page_names_existing_modules_and_symbols():
    page = (DOCS / "development.md").read_text("utf-8")
    references = re.findall(r"(?:`(\w+)` in )?`((?:annotator|learner|tests|docs)/[^`]*)`", page)
    assert references
    for symbol, relative_path in references:
        path = REPOSITORY_ROOT / relative_path
        assert path.exists(), relative_path
        if symbol:
            definition = rf"^(def |class )?{symbol}\b"
            assert re.search(definition, path.read_text("utf-8"), re.M), (symbol, relative_path)


def test_development_page_lists_every_table():
    page = (DOCS / "development.md").read_text("utf-8")
    assert [name for name in Base.metadata.tables if f"`{name}`" not in page] == []


def test_quickstart_import_prints_documented_counts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [generate_photos_script] = read_python_examples(DOCS / "quickstart.md")
    exec(generate_photos_script, {})
    home = annotator.Home.create("annotator-home")
    project = annotator.create_project(home, "ulcers")
    options = annotator.ImportOptions(patient_folders=True)
    report = annotator.import_folder(home, project, "photos", options)
    assert report.summary() in (DOCS / "quickstart.md").read_text("utf-8").splitlines()


def test_python_guide_examples_print_expected_output(tmp_path, monkeypatch, capsys):
    write_photos(tmp_path / "photos", [1, 2, 3])
    write_photos(tmp_path / "masks", [1], masks=True)
    (tmp_path / "masks/p1.png").unlink()
    (write_photos(tmp_path / "new", [4]) / "p4.png").rename(tmp_path / "new/heel.png")
    width, height = Image.open(tmp_path / "new/heel.png").size
    monkeypatch.chdir(tmp_path)
    for example in read_python_examples(DOCS / "guides/python.md"):
        exec(example, {})
    assert capsys.readouterr().out.splitlines() == [
        "Added 3 photos and 1 label.",
        "Round 1 proposed 2 masks.",
        "1",
        f"['wound'] ({height}, {width})",
        "p1.png px",
        "[]",
    ]
    for output_path in ("new-masks/heel.png", "dataset/manifest.json", "report.html"):
        assert (tmp_path / output_path).exists()


def test_public_api_names_load_and_are_documented():
    reference = (REFERENCE_DIRECTORY / "python.md").read_text("utf-8")
    assert len(annotator.__all__) > 20
    for name in annotator.__all__:
        assert getattr(annotator, name).__name__ == name
        assert re.search(rf"`(annotator\.)?{name}\b", reference), name


def test_deployment_guide_service_commands_run(home, project, tmp_path):
    guide = (
        (DOCS / "guides/deployment.md").read_text("utf-8").replace("/mnt/safe", tmp_path.as_posix())
    )
    serve, backup, check, worker = (
        [*line.split(), f"--home={home.directory}"]
        for line in re.findall(r"ExecStart=\S+ (.*)", guide)
    )
    with run_server(*serve, "--port=0") as sign_in_url:
        assert sign_in_url.startswith("https://annotator.hospital.example/")
        run_command(*backup)
        assert "no errors" in run_command(*check).stdout
    with subprocess.Popen([*COMMAND, *worker], stdout=subprocess.PIPE, text=True) as worker_process:
        first_line = worker_process.stdout.readline()
        worker_process.kill()
    assert first_line.startswith("Waiting") and (tmp_path / "annotator/backup.sqlite3").exists()
