"""Prints, as JSON, the GPU architectures to compile for and the nvcc that does it.

CMake and Bazel both ask it. TFTRT_OPS_CUDA_ARCHS in the environment is "all", "none" or a list
such as "80,90". Where it is unset, the build is for this host's GPUs, if it has any.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

VARIABLE = "TFTRT_OPS_CUDA_ARCHS"
ALL = [75, 80, 90]  # Code for 80 also runs on 86, 87 and 89.
OLDEST_DRIVER = {12: 525, 13: 580}  # By CUDA's major version.
PYPI_NVCC = "cuda-toolkit[cccl,nvcc]==13.0.*"  # The packages for CUDA 12 hold only ptxas.
DEVICE_FILE = Path("/dev/nvidiactl")
NO_DEVICES = 6  # An exit status of nvidia-smi.


class Target(NamedTuple):
    archs: list[int]
    driver: int | None = None  # It is known only where the build is for this host.


class Nvcc(NamedTuple):
    path: str
    cuda: int
    archs: list[int]


def _run(*command: str) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def _this_host() -> Target:
    if shutil.which("nvidia-smi"):
        done = _run("nvidia-smi", "--query-gpu=compute_cap,driver_version", "--format=csv,noheader")
        if gpus := re.findall(r"^(\d+)\.(\d), (\d+)\.", done.stdout, re.MULTILINE):
            return Target(sorted({int(major + minor) for major, minor, _ in gpus}), int(gpus[0][2]))
        if done.returncode == NO_DEVICES:
            return Target([])
        problem = f"nvidia-smi names no GPU, and says: {' '.join(done.stdout.split())!r}"
    elif DEVICE_FILE.exists():
        problem = "this host has NVIDIA's driver, but no nvidia-smi on PATH"
    else:
        return Target([])
    sys.exit(
        f"The GPU to compile for is unknown: {problem}. "
        f"Set {VARIABLE} to all, or to none for a CPU-only build."
    )


def target() -> Target:
    asked = os.environ.get(VARIABLE)
    if not asked:
        return _this_host()
    if asked in ("all", "none"):
        return Target(ALL if asked == "all" else [])
    if not re.fullmatch(r"\d{2,3}(,\d{2,3})*", asked):
        sys.exit(f"{VARIABLE} must be all, none or a list such as 80,90, got {asked!r}.")
    return Target(sorted({int(arch) for arch in asked.split(",")}))


def _candidates() -> list[str]:
    if named := os.environ.get("CUDACXX"):
        return [shutil.which(named) or sys.exit(f"CUDACXX names {named}, which is no program.")]
    toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    # An op's project builds in isolation, but this file then lies among the user's packages.
    packages = [*sys.path, *Path(__file__).parents[4:5]]
    names = ["nvcc", f"{toolkit}/bin/nvcc", *(f"{p}/nvidia/cu13/bin/nvcc" for p in packages)]
    return list(dict.fromkeys(filter(None, map(shutil.which, names))))


def _describe(path: str) -> Nvcc:
    release = re.search(r"release (\d+)", _run(path, "--version").stdout)
    archs = re.findall(r"^compute_(\d+)$", _run(path, "--list-gpu-arch").stdout, re.MULTILINE)
    return Nvcc(path, int(release[1]) if release else 0, [int(arch) for arch in archs])


def _archs_with(nvcc: Nvcc, wanted: Target) -> list[int]:
    """A GPU of this host that is later than `nvcc` gets the nearest architecture, and its PTX."""
    if wanted.driver is None:
        return wanted.archs
    return sorted(
        {max((a for a in nvcc.archs if a <= arch), default=arch) for arch in wanted.archs}
    )


def _objection(nvcc: Nvcc, wanted: Target) -> str | None:
    if nvcc.cuda not in OLDEST_DRIVER:
        return f"{nvcc.path} is not the nvcc of CUDA 12 or 13."
    if wanted.driver is not None and wanted.driver < (needed := OLDEST_DRIVER[nvcc.cuda]):
        return f"{nvcc.path} needs driver {needed}, and this host has {wanted.driver}."
    if unknown := set(_archs_with(nvcc, wanted)) - set(nvcc.archs):
        return f"{nvcc.path} does not compile for sm_{min(unknown)}."
    return None


def _pypi_suits(wanted: Target) -> bool:
    return wanted.archs[0] >= 75 and (wanted.driver is None or wanted.driver >= OLDEST_DRIVER[13])


def find_nvcc(wanted: Target) -> Nvcc:
    objections = []
    for nvcc in map(_describe, _candidates()):
        if not (objection := _objection(nvcc, wanted)):
            return nvcc
        objections.append(objection)
    if _pypi_suits(wanted):
        remedy = f"Run: pip install '{PYPI_NVCC}'."
    else:
        remedy = (
            f"PyPI's needs driver {OLDEST_DRIVER[13]} and sm_75 or later, so put CUDA 12's on "
            "PATH, as from: conda install -c conda-forge cuda-nvcc=12.6."
        )
    sys.exit(
        f"The GPU kernels need nvcc. {' '.join(objections) or 'None was found.'} {remedy} "
        f"For a CPU-only build, set {VARIABLE}=none."
    )


def build_requirements() -> list[str]:
    """What pip must fetch for the build. Exits where no nvcc would do."""
    wanted = target()
    if not wanted.archs:
        return []
    try:
        find_nvcc(wanted)
    except SystemExit:
        if os.environ.get("CUDACXX") or not _pypi_suits(wanted):
            raise
        return [PYPI_NVCC]
    return []


def describe() -> dict[str, str]:
    wanted = target()
    if not wanted.archs:
        return {"archs": "", "nvcc": ""}
    nvcc = find_nvcc(wanted)
    return {"archs": ",".join(map(str, _archs_with(nvcc, wanted))), "nvcc": nvcc.path}


if __name__ == "__main__":
    print(json.dumps(describe()))
