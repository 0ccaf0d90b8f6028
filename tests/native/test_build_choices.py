"""What a build chooses on each kind of host. nvidia-smi, nvcc and TensorFlow are stand-ins."""

import importlib
import json
import os
import shutil
import subprocess
import sys
import zipfile
from email import message_from_bytes
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
H100, T4 = "9.0, 580.65.06", "7.5, 580.65.06"
PYPI_NVCC = "cuda-toolkit[cccl,nvcc]==13.0.*"
ARCHS = {11: [70, 75, 80], 12: [70, 75, 80, 86, 89, 90], 13: [75, 80, 86, 89, 90, 100, 120]}


def write_program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return str(path)


class Host:
    """Has no GPU, no nvcc and no package until a test gives it one."""

    def __init__(self, folder):
        self.folder, self.packages = folder, folder / "packages"

    def smi(self, *lines, status=0):
        script = "".join(f"echo '{line}'\n" for line in lines)
        write_program(self.folder / "bin/nvidia-smi", f"{script}exit {status}")

    def nvcc(self, cuda, where="bin"):
        listed = "; ".join(f"echo compute_{arch}" for arch in ARCHS[cuda])
        script = f"if [ $1 = --version ]; then echo 'tools, release {cuda}.0, V'; else {listed}; fi"
        return write_program(self.folder / where / "nvcc", script)

    def install(self, name, version):
        info = self.packages / f"{name.replace('-', '_')}-{version}.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")


@pytest.fixture
def host(tmp_path, monkeypatch):
    for name in ("CUDACXX", "TFTRT_OPS_CUDA_ARCHS", "TFTRT_OPS_TENSORFLOW"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "toolkit"))
    own = [str(ROOT / "cc/cmake"), str(ROOT / "python/build")]
    monkeypatch.setattr(sys, "path", [*own, *(p for p in sys.path if "-packages" not in p)])
    return Host(tmp_path)


@pytest.fixture
def cuda(host, monkeypatch):
    module = importlib.import_module("cuda_config")
    monkeypatch.setattr(module, "DEVICE_FILE", host.folder / "nvidiactl")
    return module


@pytest.fixture
def requirements(host, monkeypatch):
    """As in pip's isolated build, the user's packages are not on sys.path."""
    monkeypatch.setattr("site.getsitepackages", lambda: [str(host.packages)])
    monkeypatch.setattr("site.getusersitepackages", lambda: str(host.folder / "personal"))
    monkeypatch.setenv("TFTRT_OPS_CUDA_ARCHS", "none")
    return importlib.import_module("requirements")


def test_a_host_with_no_gpu_compiles_no_cuda(host, cuda):
    host.nvcc(13)
    assert cuda.describe() == {"archs": "", "nvcc": ""}
    host.smi("No devices were found", status=6)
    assert cuda.describe() == {"archs": "", "nvcc": ""}
    assert cuda.build_requirements() == []


@pytest.mark.parametrize(
    ("gpus", "release", "asked", "archs"),
    [
        ([H100], 13, "", "90"),
        ([H100, T4, H100], 13, "", "75,90"),
        (["8.6, 535.104.05"], 12, "", "86"),
        (["12.0, 580.65.06"], 13, "", "120"),
        (["12.0, 580.65.06"], 12, "", "90"),
        ([H100], 13, "all", "75,80,90"),
        ([], 12, "90,80", "80,90"),
        ([H100], 13, "none", ""),
    ],
)
def test_the_architectures(host, cuda, monkeypatch, gpus, release, asked, archs):
    if gpus:
        host.smi(*gpus)
    nvcc = host.nvcc(release)
    monkeypatch.setenv("TFTRT_OPS_CUDA_ARCHS", asked)
    assert cuda.describe() == {"archs": archs, "nvcc": nvcc if archs else ""}
    assert cuda.build_requirements() == []


def test_a_gpu_host_with_no_toolkit_gets_nvcc_from_pypi(host, cuda):
    host.smi(H100)
    host.nvcc(11)
    assert cuda.build_requirements() == [PYPI_NVCC]
    with pytest.raises(SystemExit, match=r"not the nvcc of CUDA 12 or 13.*pip install 'cuda-tool"):
        cuda.describe()
    nvcc = host.nvcc(13, "packages/nvidia/cu13/bin")
    sys.path.append(str(host.packages))
    assert cuda.describe() == {"archs": "90", "nvcc": nvcc}


def test_an_nvcc_that_the_driver_cannot_run_is_passed_over(host, cuda):
    host.smi("9.0, 550.54.15")
    host.nvcc(13)
    with pytest.raises(SystemExit, match="needs driver 580, and this host has 550"):
        cuda.build_requirements()
    nvcc = host.nvcc(12, "toolkit/bin")
    assert cuda.describe() == {"archs": "90", "nvcc": nvcc}


@pytest.mark.parametrize(
    ("said", "status", "message"),
    [
        ("9.0, 550.54.15", 0, "None was found. PyPI's needs driver 580"),
        ("7.0, 580.65.06", 0, "sm_75 or later"),
        ("Failed to initialize NVML", 18, "says: 'Failed to initialize NVML'"),
        ("[N/A], 580.65.06", 0, "names no GPU"),
        (None, 0, "no nvidia-smi on PATH"),
    ],
)
def test_a_gpu_host_never_falls_back_to_the_cpu(host, cuda, said, status, message):
    if said:
        host.smi(said, status=status)
    cuda.DEVICE_FILE.touch()
    for step in (cuda.build_requirements, cuda.describe):
        with pytest.raises(SystemExit, match=f"{message}.*TFTRT_OPS_CUDA_ARCHS.*none"):
            step()


def test_bad_settings_are_named(host, cuda, monkeypatch):
    monkeypatch.setenv("TFTRT_OPS_CUDA_ARCHS", "sm_90")
    with pytest.raises(SystemExit, match="must be all, none or a list such as 80,90, got 'sm_90'"):
        cuda.describe()
    monkeypatch.setenv("TFTRT_OPS_CUDA_ARCHS", "100")
    monkeypatch.setenv("CUDACXX", host.nvcc(12, "chosen"))
    host.nvcc(13)
    with pytest.raises(SystemExit, match="chosen/nvcc does not compile for sm_100"):
        cuda.build_requirements()
    monkeypatch.setenv("CUDACXX", "nvcc-14")
    with pytest.raises(SystemExit, match="CUDACXX names nvcc-14"):
        cuda.build_requirements()


@pytest.mark.skipif(not (shutil.which("cmake") and shutil.which("nvcc")), reason="needs nvcc")
def test_cmake_compiles_for_the_gpu_that_it_finds(tmp_path):
    def configure():
        path = f"{tmp_path}/bin:{os.environ['PATH']}"
        environment = {**os.environ, "PATH": path, "TFTRT_OPS_CUDA_ARCHS": ""}
        options = ["-DTFTRT_OPS_WITH_TENSORFLOW=OFF", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"]
        command = ["cmake", "-S", ROOT, "-B", tmp_path, f"-DPython_EXECUTABLE={sys.executable}"]
        return subprocess.run(command + options, env=environment, capture_output=True, text=True)

    Host(tmp_path).smi("Driver/library version mismatch", status=18)
    done = configure()
    assert done.returncode == 1
    assert "version mismatch" in done.stderr

    Host(tmp_path).smi("8.6, 580.65.06")
    done = configure()
    assert done.returncode == 0, done.stderr
    commands = json.loads((tmp_path / "compile_commands.json").read_text())
    [command] = [each["command"] for each in commands if each["file"].endswith("/increment.cu")]
    assert command.count("arch=") == 1
    assert "arch=compute_86,code=[compute_86,sm_86]" in command


@pytest.mark.parametrize(
    ("installed", "asked", "release", "fetched"),
    [
        (None, "", "2.17", True),
        ("tensorflow 2.15.0", "", "2.17", True),
        ("tensorflow 2.17.1", "", "2.17", False),
        ("tensorflow 2.20.0rc0", "", "2.20", False),
        ("tensorflow-cpu 2.19.1", "", "2.19", True),
        ("tensorflow 2.22.1", "2.18", "2.18", True),
    ],
)
def test_the_release_of_tensorflow(
    host, requirements, monkeypatch, installed, asked, release, fetched
):
    if installed:
        host.install(*installed.split())
    monkeypatch.setenv("TFTRT_OPS_TENSORFLOW", asked)
    settings, pin = {"other-dependencies": []}, f"tensorflow=={release}.*"
    assert pin in requirements.dynamic_metadata(settings, {})["dependencies"]
    assert requirements.get_requires_for_dynamic_metadata(settings) == [pin, "numpy<2.6"] * fetched


@pytest.mark.parametrize(("numpy", "fetched"), [("2.5.5", False), ("2.6.0", True)])
def test_a_numpy_that_breaks_tensorflow_is_replaced(host, requirements, numpy, fetched):
    host.install("tensorflow", "2.22.1")
    host.install("numpy", numpy)
    settings = {"other-dependencies": []}
    assert "numpy<2.6" in requirements.dynamic_metadata(settings, {})["dependencies"]
    assert requirements.get_requires_for_dynamic_metadata(settings) == ["numpy<2.6"] * fetched


@pytest.mark.parametrize(("asked", "message"), [("2.16", "2.17 or later"), ("new", "as 2.22")])
def test_a_bad_release_is_refused(requirements, monkeypatch, asked, message):
    monkeypatch.setenv("TFTRT_OPS_TENSORFLOW", asked)
    with pytest.raises(SystemExit, match=message):
        requirements.get_requires_for_dynamic_metadata({})


@pytest.mark.parametrize("version", ["2.17.1", "2.22.0"])
def test_both_routes_give_the_same_requirements(tmp_path, version):
    def required(metadata):
        return set(map(Requirement, message_from_bytes(metadata).get_all("Requires-Dist")))

    pytest.importorskip("scikit_build_core")
    hook = (
        "import sys, scikit_build_core.build as b; b.prepare_metadata_for_build_wheel(sys.argv[1])"
    )
    environment = {**os.environ, "TFTRT_OPS_TENSORFLOW": version}
    subprocess.run([sys.executable, "-c", hook, tmp_path], cwd=ROOT, env=environment, check=True)
    [info] = tmp_path.glob("*.dist-info")
    by_pip = required((info / "METADATA").read_bytes())

    (tmp_path / "build.json").write_text(json.dumps({"tensorflow": version}))
    packer = [
        sys.executable,
        ROOT / "python/build/pack_wheel.py",
        ROOT / "pyproject.toml",
        tmp_path,
    ]
    subprocess.run([*packer, tmp_path / "build.json", "tftrt_ops/lib/build.json"], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert required(wheel.read(f"{info.name}/METADATA")) == by_pip

    # No extra asks for another release.
    ranges = {str(each.specifier) for each in by_pip if each.name == "tensorflow"}
    assert ranges == {f"=={version[:4]}.*", ""}
