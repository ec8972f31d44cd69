"""Accessibility checks with axe-core, which npm installs."""

import os
from pathlib import Path

import pytest

AXE_SCRIPT = Path(__file__).parents[3] / "node_modules" / "axe-core" / "axe.min.js"


def find_serious_violations(page):
    if not AXE_SCRIPT.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("axe-core is absent: npm install")
    page.evaluate("document.querySelectorAll('details').forEach((details) => details.open = true)")
    page.evaluate(AXE_SCRIPT.read_text(encoding="utf-8"))
    return [
        (page.url, violation["id"], violation["nodes"][0]["html"])
        for violation in page.evaluate("axe.run({preload: false})")["violations"]
        if violation["impact"] in ("serious", "critical")
    ]
