"""The distribution works away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-index", "--no-build-isolation"]


def wheel(folder):
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "-o", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def git_url(folder):
    for name in ("farm", "workers", "kernels"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Everything"]):
        subprocess.run([*git, *command], check=True)
    return f"git+file://{folder}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_runs_a_built_in_matrix(site, tmp_path, source):
    installed = tmp_path / "installed"
    subprocess.run([*PIP, "--target", installed, source(tmp_path / "source")], check=True)
    env = site.env | {"PYTHONPATH": os.pathsep.join(filter(None, [str(installed), site.env.get("PYTHONPATH")]))}
    code = "import farm, farm_kernels, farm_workers; print(farm.__file__, farm_kernels.__file__, farm_workers.__file__)"
    places = subprocess.check_output([sys.executable, "-c", code], cwd=site.folder, env=env, text=True).split()
    assert all(Path(place).is_relative_to(installed) for place in places)
    small = ["--set", "b,m,k=1,3,40", "--set", "dtype=fp32", "--cpus", "1", "-o", "out.parquet"]
    subprocess.run([installed / "bin" / "farm", "run", "layernorm", *small], cwd=site.folder, env=env, check=True)
    statuses = [(row["status"], row["checked"]) for row in site.rows("out.parquet")]
    assert statuses == ([("untimed", True), ("ok", True)] + [("skipped", False)] * 3) * 2
