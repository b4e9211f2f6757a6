"""The docs' `python` and `sh` examples run, and their links have targets."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from csilink_lab.sweep.config import read_sweep
from harness import ROOT, make_environment

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [
    pytest.param(language, code, id=f"{page.stem}-{index}")
    for page in PAGES
    for index, (language, code) in enumerate(
        re.findall(r"```(python|sh)\n(.*?)```", page.read_text(), re.S)
    )
]


@pytest.mark.parametrize(("language", "code"), EXAMPLES)
def test_examples_run(language, code, tmp_path, request):
    variables = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    if "GNB" in code:
        gnb = request.getfixturevalue("gnb")
        gnb.run_ue("conditional", "--slots", 20)
        variables |= {"GNB": gnb.url, "CSILINK_GNB": gnb.grpc, "no_proxy": "127.0.0.1"}
    command = [sys.executable, "-c"] if language == "python" else ["sh", "-ec"]
    result = subprocess.run(
        [*command, code],
        cwd=tmp_path,
        env=make_environment(**variables),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout or list(tmp_path.iterdir())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_example_sweeps_are_valid():
    assert len([read_sweep(path) for path in (ROOT / "examples").glob("*.toml")]) == 4
