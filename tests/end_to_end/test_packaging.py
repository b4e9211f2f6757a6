"""The wheel, installed away from the checkout, runs the demo and docker-compose.yml."""

import os
import re
import subprocess
import sys
import venv
from pathlib import Path

import httpx
import yaml

from harness import ROOT, make_environment, wait_until

COMPOSE = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


def install_wheel(directory):
    """Build it from the sdist, into an environment that borrows our libraries, except torch."""
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", directory, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    venv.create(directory / "env")
    python = directory / "env/bin/python"
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index"]
    subprocess.run([*pip, *directory.glob("*.whl")], check=True, capture_output=True)
    [site] = directory.glob("env/lib/*/site-packages")
    libraries = directory / "libraries"
    libraries.mkdir()
    for path in Path(yaml.__file__).parents[1].iterdir():
        if not path.name.startswith(("torch", "sionna", "csilink")):
            (libraries / path.name).symlink_to(path)
    (site / "dependencies.pth").write_text(str(libraries))
    return python.parent, site


def test_compose_file_uses_loopback_and_an_unprivileged_user():
    assert all(port.startswith("127.0.0.1:") for port in COMPOSE["gnb"]["ports"])
    assert re.search(r"^USER csilink$", (ROOT / "Dockerfile").read_text(), re.M)


def test_wheel_runs_the_compose_commands_and_the_demo_without_torch(processes):
    """Only addresses and the volume are replaced. The install directory can hold no cache."""
    directory = processes.directory
    programs, site = install_wheel(directory)
    assert (directory / "env/share/csilink/proto/csilink/v1/feedback.proto").is_file()
    for package in [path for path in site.glob("csilink/**/") if path.name != "__pycache__"]:
        subprocess.run(["rm", "-rf", package / "__pycache__"], check=True)
        (package / "__pycache__").touch()
    common = {
        "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        "XDG_CACHE_HOME": directory / "cache",
    }

    def get_variables(service, **replaced):
        own = {
            name: re.sub(r"\$\{\w+:-}", "", value) for name, value in service["environment"].items()
        }
        assert set(replaced) <= set(own)
        return common | own | replaced

    free_address = "127.0.0.1:0"
    own = get_variables(
        COMPOSE["gnb"], CSILINK_GRPC=free_address, CSILINK_HTTP=free_address, CSILINK_DB="x.db"
    )
    gnb = processes.start(command=COMPOSE["gnb"]["command"], **own)
    grpc, http = re.search(
        r"gRPC on (\S+), dashboard at http://(\S+)", gnb.stdout.readline()
    ).groups()
    assert list((directory / "cache").rglob("*.nbc"))

    def is_healthy():
        check, settings = COMPOSE["gnb"]["healthcheck"]["test"][1:], own | {"CSILINK_HTTP": http}
        return (
            subprocess.run(check, env=make_environment(**settings), capture_output=True).returncode
            == 0
        )

    wait_until(is_healthy)
    # The image compiles when it is built. Here, one process does so for all the replicas.
    compiler = processes.start("--count", 1, command=["csilink", "eval"], **common)
    assert compiler.wait(600) == 0, compiler.log()
    ues = [service for name, service in COMPOSE.items() if name != "gnb"]
    ues = [ue for ue in ues for _ in range(ue.get("deploy", {}).get("replicas", 1))]
    for ue in ues:
        processes.start(command=ue["command"], **get_variables(ue, CSILINK_GNB=grpc))
    with httpx.Client(base_url=f"http://{http}", trust_env=False) as client:
        wait_until(
            lambda: (
                sum(ue["slots"] > 0 for ue in client.get("/api/v1/ues").json()["ues"]) == len(ues)
            )
        )
        for path in ("/", "/static/main.js", "/vendor/plotly.min.js"):
            assert client.get(path).status_code == 200
    gnb.terminate()
    assert gnb.wait(30) == 0
    assert not is_healthy()

    ports = ("--grpc", free_address, "--http", free_address)
    demo = processes.start("--slots", 50, *ports, command=["csilink", "demo"], **common)
    assert demo.wait(120) == 0, demo.log()
    assert [row.split()[2] for row in demo.stdout.readlines()[2:]] == ["50"] * 4

    train = processes.start("--out", "m.safetensors", command=["csilink", "train"], **common)
    assert train.wait(60) == 2
    assert train.log().endswith("pip install '.[train]'\n")
