"""What a user gets from pip, in clean environments outside the checkout."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tomllib

import numpy as np
import pytest

from support.eda import require_compiler, require_tool
from support.exploring import DESIGNS, MODEL, SPACE_TOML
from support.language_models import saved_model
from support.manual import blocks
from support.opencl import require_opencl
from support.shared import ROOT, shared
from support.systems import require_system_tools

pytestmark = pytest.mark.full

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
FOLDERS = PROJECT["tool"]["setuptools"]["package-dir"]
EXTRAS = PROJECT["project"]["optional-dependencies"]
FOR_CONTRIBUTORS = {"bench", "lint", "test"}
# The pin keeps pip to the PyTorch that CI has, which may be a CPU build.
TORCH_PIN = "torch==2.13.0"
UV = sys.executable, "-m", "uv", "--system-certs", "--quiet"
LIGHT_EXTRAS = "explore", "llm", "opencl", "tune"
RUN = "run", "matmul:40x20x40", "--config", "tiny"
# Python puts a script's folder first on its path, so there the user's sim.py would win a clash.
SCRIPT = """
import sim
import tilewright

print(sim.OWNER, tilewright.compile("matmul:40x20x40", "tiny").run().report.device)
"""
FROM_PYTORCH = """
import numpy, tilewright, torch

layer, x = torch.nn.Linear(6, 4), torch.ones(1, 6)
(y,) = tilewright.from_torch(layer, x).run(x.numpy()).outputs.values()
print(numpy.allclose(y, layer(x).detach().numpy(), atol=1e-6))
"""
USES_OF_EXTRAS = {
    "explore": (
        f"tilewright explore {MODEL} --space space.toml --study study --workers 1",
        f"{DESIGNS} evaluated in this run",
    ),
    "llm": ("tilewright generate llama --prompt Once --tokens 3 --context 16", "tokens/s"),
    "opencl": ("python examples/opencl_matmul.py", "agree"),
    "soc": (
        f"tilewright soc {MODEL} --board ulx3s --config examples/small.toml -o soc",
        "Wrote a project",
    ),
    "torch": ("python from_pytorch.py", "True"),
    "tune": (
        f"tilewright tune {MODEL} --device host --db tuning.db --trials 12",
        "Apply the records",
    ),
}
"""A command that needs each extra, and some of what it prints."""


def run(*command, folder, status=0, **variables):
    """Gives what it prints, or its error if it is meant to fail."""
    # Neither the checkout on PYTHONPATH nor a Git hook's repository may reach the new environment.
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "GIT_"))}
    environment |= variables
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr if status else done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The work tree less what Git ignores, since a stale egg-info would fill a gap in the sdist."""
    require_tool("git")
    if not (ROOT / ".git").exists():
        pytest.skip("needs a Git checkout")
    folder = tmp_path_factory.mktemp("source")
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", folder=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    settings = "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"
    for command in ("init", "add .", "commit --no-verify -m source"):
        run("git", *settings, *command.split(), folder=folder)
    return folder


def url_of(kind, source, folder):
    """Of a wheel that is built from an sdist, or else of the Git repository."""
    if kind != "wheel":
        return source.as_uri().replace("file://", "git+file://localhost")  # Older pips need a host.
    run(*UV, "build", "--sdist", "-o", folder, source, folder=folder)
    run(*UV, "build", "--wheel", "-o", folder, *folder.glob("*.tar.gz"), folder=folder)
    (wheel,) = folder.glob("*.whl")
    return wheel.as_uri()


def installed_by_pip(folder, *requirements):
    """At the newest versions, as a user gets them."""
    run(sys.executable, "-m", "venv", "venv", folder=folder)
    run(folder / "venv/bin/pip", "install", "--no-compile", *requirements, folder=folder)
    return folder / "venv"


@pytest.fixture(scope="module", params=["wheel", "git", "lowest"])
def environment(request, source, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    requirement = url_of(request.param, source, folder)
    run(*UV, "venv", "--python", sys.executable, "venv", folder=folder)
    versions = "-c", shutil.copy(ROOT / "constraints.txt", folder)
    if request.param == "lowest":
        # Only what is named to uv counts as direct, so it gets the project's own list.
        listed = "-r", source / "pyproject.toml", *(f"--extra={extra}" for extra in LIGHT_EXTRAS)
        versions = "--resolution", "lowest-direct", "--only-binary", "numpy", *listed
    run(*UV, "pip", "install", "--python", "venv", *versions, requirement, folder=folder)
    return folder / "venv"


@pytest.fixture
def project(tmp_path):
    (tmp_path / "sim.py").write_text("OWNER = 'user'\n")
    return tmp_path


def files(folder):
    found = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(folder).as_posix() for path in found if path.is_file()}


def test_every_source_and_data_file_is_installed_under_one_name(source, environment):
    (site,) = environment.glob("lib/python*/site-packages")
    expected = {
        f"{package.replace('.', '/')}/{name}"
        for package, folder in FOLDERS.items()
        for name in files(source / folder)
    }
    assert {name.rpartition(".")[2] for name in expected} >= {"cpp", "h", "j2", "js", "css", "json"}
    (record,) = site.glob("tilewright-*.dist-info/RECORD")
    installed = {line.partition(",")[0] for line in record.read_text().splitlines()}
    metadata = ("../", record.parent.name)
    assert {name for name in installed if not name.startswith(metadata)} == expected


def test_a_script_imports_its_own_sim_beside_the_simulator(environment, project):
    (project / "script.py").write_text(SCRIPT)
    assert run(environment / "bin/python", "script.py", folder=project) == "user sim\n"


def test_the_html_report_holds_its_script(source, environment, project):
    run(environment / "bin/tilewright", *RUN, "--html", "report.html", folder=project)
    script = (source / "tilewright/report/views/templates/page.js").read_text(encoding="utf-8")
    assert script.strip() in (project / "report.html").read_text(encoding="utf-8")


def test_the_rtl_gives_the_simulators_values(environment, project):
    require_compiler()
    values = []
    for device in ("sim", "rtl"):
        options = "--device", device, "--output", "values.npz", "--json", "report.json"
        run(environment / "bin/tilewright", *RUN, *options, folder=project)
        assert json.loads((project / "report.json").read_text())["device"] == device
        with np.load(project / "values.npz") as outputs:
            values.extend(outputs.values())
    simulated, measured = values
    assert np.ptp(simulated.astype(np.int64)) > 0
    np.testing.assert_array_equal(measured, simulated)


@pytest.mark.parametrize("name", ["kws", "resnet8_float"])
def test_a_real_model_gives_its_frameworks_values(environment, project, name):
    folder = shared(f"models/{name}")
    options = "--input", folder / "input.npy", "--output", "values.npz"
    run(environment / "bin/tilewright", "run", *folder.glob("model.*"), *options, folder=project)
    with np.load(project / "values.npz") as found, np.load(folder / "expected.npz") as expected:
        for ours, theirs in zip(found.values(), expected.values(), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4)


def assert_extras_work(extras, environment, folder):
    require_opencl()
    shutil.copytree(ROOT / "examples", folder / "examples")
    (folder / "space.toml").write_text(SPACE_TOML)
    (folder / "from_pytorch.py").write_text(FROM_PYTORCH)
    saved_model("llama", folder / "llama", num_hidden_layers=1)
    for extra in sorted(extras):
        command, sign = USES_OF_EXTRAS[extra]
        program, *arguments = command.split()
        assert sign in run(environment / "bin" / program, *arguments, folder=folder)


@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_every_extra_installs_beside_the_others_and_works(kind, source, tmp_path):
    require_system_tools()
    requirement = f"tilewright[{','.join(EXTRAS)}] @ {url_of(kind, source, tmp_path)}"
    environment = installed_by_pip(tmp_path, requirement, TORCH_PIN)
    assert_extras_work(EXTRAS.keys() - FOR_CONTRIBUTORS, environment, tmp_path)


@pytest.mark.parametrize("environment", ["lowest"], indirect=True)
def test_the_extras_work_at_their_lowest_versions(environment, tmp_path):
    assert_extras_work(LIGHT_EXTRAS, environment, tmp_path)


def test_the_command_that_an_error_gives_installs_a_missing_extra(source, tmp_path):
    environment = installed_by_pip(tmp_path, url_of("wheel", source, tmp_path))
    command, sign = USES_OF_EXTRAS["tune"]
    program, *arguments = command.split()
    tune = environment / "bin" / program, *arguments
    refusal = run(*tune, folder=tmp_path, status=2)
    run(*shlex.split(refusal.partition("Run: ")[2]), folder=tmp_path)
    assert sign in run(*tune, folder=tmp_path)


def test_the_manuals_setting_up_works_in_a_fresh_checkout(source, tmp_path):
    require_tool("make")
    checkout = shutil.copytree(source, tmp_path / "checkout")
    (checkout / "models").symlink_to(shared("models"))
    (tmp_path / "pins.txt").write_text(TORCH_PIN)
    variables = {
        "PATH": os.pathsep.join([str(checkout / ".venv/bin"), os.environ["PATH"]]),
        "PYTHON": sys.executable,
        "PIP_CONSTRAINT": str(tmp_path / "pins.txt"),
        "PIP_REQUIRE_VIRTUALENV": "1",
        "PYTEST_ADDOPTS": "tests/accel",  # `make test` is what is running now.
    }
    printed = "".join(
        run("bash", "-euc", code, folder=checkout, **variables)
        for page in ("README.md", "docs/benchmarks.md", "docs/getting-started.md")
        for language, code in blocks(ROOT / page)
        if language == "shell"
    )
    for sign in ("resnet8 takes", " passed", "Ours ÷ Vela's", "Successfully installed"):
        assert sign in printed
