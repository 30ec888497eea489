"""What can be checked of deploy/ without a container engine."""

import os
import re
import shutil
import subprocess

import kubernetes_validate
import pytest
from ruamel.yaml import YAML

from tests.support.servers import ROOT, run_cli

DEPLOY = ROOT / "deploy"


@pytest.mark.parametrize("name", ["sidecar.yaml", "replicas.yaml"])
def test_a_manifest_fits_the_kubernetes_schemas(name):
    for resource in YAML(typ="safe").load_all(DEPLOY / name):
        kubernetes_validate.validate(resource, "1.33", strict=True)


def test_compose_reads_its_file():
    env = os.environ | {"AGENT_TOKEN": "a", "PGPASSWORD": "b"}
    command = ["docker-compose", "-f", DEPLOY / "compose.yaml", "config", "--services"]
    assert set(subprocess.check_output(command, env=env, text=True).split()) == {"db", "toolkernel"}


def test_the_files_of_the_image_exist_and_make_a_valid_config(tmp_path):
    for line in re.findall(r"^COPY ([^-].*)", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE):
        *sources, destination = line.split()
        for source in sources:
            assert (ROOT / source).exists()
            if destination == "/app/":
                shutil.copy(ROOT / source, tmp_path)
    (workspace := tmp_path / "workspace").mkdir()
    env = os.environ | {"AGENT_TOKEN": "a", "TOOLKERNEL_WORKSPACE": str(workspace)}
    assert "read_file" in run_cli("check", cwd=tmp_path, env=env).stdout
