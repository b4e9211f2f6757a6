"""The commands in the docs' `text` blocks run, on small inputs and on free ports."""

import re
import shlex
import shutil
import subprocess
import tomllib

import pytest
import yaml

from harness import ROOT, run_command

PROGRAMS = ("csilink", "pip", "make", "docker")
# A later option overrides an earlier one.
SIZE_LIMITS = {
    "demo": "--slots 3",
    "eval": "--count 1 --slots 8",
    "reproduce": "--count 2",
    "train": "--count 12 --steps 2",
    "ue": "--slots 4 --interval 0",
}


def find_command_blocks():
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]:
        for index, block in enumerate(re.findall(r"```text\n(.*?)```", page.read_text(), re.S)):
            if block.startswith(PROGRAMS):
                lines = block.replace("\\\n", " ").splitlines()
                commands = [shlex.split(line, comments=True) for line in lines]
                yield pytest.param(commands, id=f"{page.stem}-{index}")


def copy_small_examples(directory):
    shutil.copytree(ROOT / "examples", directory / "examples")
    for path in (directory / "examples").glob("*.toml"):
        text = re.sub(r"^(count|slots|warmup) = .*\n", "", path.read_text(), flags=re.M)
        path.write_text(f"count = 1\nslots = 8\n{text}")


def check_setup_command(program, arguments):
    """Installing and Docker are beyond a test, so what these commands name is checked."""
    if program == "make":
        subprocess.run(["make", "--dry-run", *arguments], cwd=ROOT, check=True, capture_output=True)
    elif program == "pip":
        project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
        path, _, extras = arguments[-1].rstrip("]").partition("[")
        assert (ROOT / path / "pyproject.toml").is_file()
        assert set(filter(None, extras.split(","))) <= project["optional-dependencies"].keys()
    else:
        assert arguments[:3] == ["compose", "up", "--scale"]
        services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
        assert arguments[3].partition("=")[0] in services


@pytest.mark.parametrize("commands", list(find_command_blocks()))
def test_commands_run(commands, processes):
    copy_small_examples(processes.directory)
    variables = {}
    for program, *arguments in commands:
        assert program in PROGRAMS
        if program != "csilink":
            check_setup_command(program, arguments)
        elif arguments[0] == "gnb":
            gnb = processes.start_gnb(*arguments[1:])
            variables = {"CSILINK_GNB": gnb.grpc, "CSILINK_DB": gnb.db}
        else:
            limits = SIZE_LIMITS.get(arguments[0], "").split()
            result = run_command(*arguments, *limits, cwd=processes.directory, **variables)
            assert result.stdout or " slots stored" in result.stderr
