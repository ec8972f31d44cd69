import gc
import os
import re
import shutil
from functools import partial

import pytest
from hypothesis import settings
from playwright.sync_api import expect, sync_playwright
from werkzeug.security import generate_password_hash
from xdist.scheduler import LoadFileScheduling

from annotator.projects import accounts
from annotator.projects.repository import create_project
from annotator.review.editing.sam_client import SamClient
from annotator.storage.home import Home
from tests import postgres as postgresql
from tests.homes import populate_home
from tests.label_studio import run_label_studio

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
expect.set_options(timeout=30_000)  # as for actions; the default of 5 s is too short under load


def pytest_configure():
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests run in several processes
    gc.set_threshold(20_000)  # as the command line does


def pytest_collection_finish():
    gc.freeze()  # or every full collection would scan the imported libraries


class SharedServerScheduling(LoadFileScheduling):
    """Also runs all Label Studio tests in one process, because its server takes 35 s to start."""

    def _split_scope(self, nodeid):
        if re.search("label_?studio|SyncScenario", nodeid):
            return "label-studio"
        return super()._split_scope(nodeid)


def pytest_xdist_make_scheduler(config, log):
    return SharedServerScheduling(config, log)


def pytest_collection_modifyitems(items):
    """Run the slowest files first, so that the processes finish together."""
    slowest_files = (
        "test_whole_loop",
        "test_contract",
        "test_sync",
        "test_crashes",
        "test_distributed",
        "test_released_homes",
        "test_rules",
        "test_docs",
    )
    items.sort(key=lambda item: item.path.stem not in slowest_files)


def skip_or_fail(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def pytest_generate_tests(metafunc):
    if "database" in metafunc.fixturenames and metafunc.definition.get_closest_marker(
        "both_databases"
    ):
        metafunc.parametrize("database", ["sqlite", "postgres"], indirect=True)


@pytest.fixture(scope="session")
def postgres():
    if not postgresql.find_bin_directory():
        skip_or_fail("PostgreSQL's initdb is not on PATH")
    with postgresql.run_server() as server:
        yield server


@pytest.fixture(scope="session")
def label_studio(tmp_path_factory):
    if "LABEL_STUDIO" not in os.environ:
        skip_or_fail("LABEL_STUDIO is not set to its executable")
    data_directory = tmp_path_factory.mktemp("label-studio")
    with run_label_studio(os.environ["LABEL_STUDIO"], data_directory) as server:
        yield server


@pytest.fixture
def database(request):
    """The database URL for the test's home, or None for SQLite."""
    if getattr(request, "param", None) == "postgres":
        return request.getfixturevalue("postgres").create_database()


@pytest.fixture(scope="session", autouse=True)
def reduce_password_hash_cost():
    with pytest.MonkeyPatch.context() as patch:
        generate_hash = partial(generate_password_hash, method="scrypt:256:8:1")
        patch.setattr(accounts, "generate_password_hash", generate_hash)
        yield


@pytest.fixture(autouse=True)
def disable_prefetching(request, monkeypatch):
    """Otherwise each test that loads a queue would start a process that imports torch."""
    if not request.node.get_closest_marker("prefetches"):
        monkeypatch.setattr(SamClient, "prefetch", lambda *_: None)


@pytest.fixture(scope="session")
def empty_home_directory(tmp_path_factory):
    home = Home.create(tmp_path_factory.mktemp("empty") / "home")
    home.engine.dispose()
    return home.directory


@pytest.fixture
def home(tmp_path, database, empty_home_directory):
    if database is None:  # a copy is faster than the migrations
        shutil.copytree(empty_home_directory, tmp_path / "home")
    home = Home.create(tmp_path / "home", database=database)
    yield home
    home.engine.dispose()


@pytest.fixture
def project(home):
    return create_project(home, "wounds")


@pytest.fixture
def burn_project(home):
    return create_project(home, "burns", "burn-depth")


@pytest.fixture
def input_directory(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


@pytest.fixture(scope="session")
def browser():
    names = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
    path = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, names)), None)
    if path is None:
        skip_or_fail("Chromium is not on PATH; install it, or name it in CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    """A page that fails its test on a script error or a content security policy violation."""
    context = browser.new_context(viewport={"width": 1280, "height": 800}, has_touch=True)
    page = context.new_page()
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda line: "Security Policy" in line.text and errors.append(line.text))
    yield page
    context.close()
    assert not errors


@pytest.fixture
def spectral_project(home):
    return create_project(home, "pigs", "pig-skin")


@pytest.fixture
def populated_home(home, project):
    return populate_home(home, project)
