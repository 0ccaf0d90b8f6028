"""Packs Bazel's outputs as a wheel: pack_wheel.py PYPROJECT OUT_DIR [FILE PATH_IN_WHEEL]..."""

import base64
import hashlib
import importlib
import json
import platform
import sys
import zipfile
from pathlib import Path
from typing import Any

TAG = f"py3-none-linux_{platform.machine()}"


def read_project(path: Path, tensorflow: str) -> dict[str, Any]:
    # Python 3.10 has no TOML reader, but its pip does.
    toml = importlib.import_module(
        "tomllib" if sys.version_info >= (3, 11) else "pip._vendor.tomli"
    )
    whole = toml.loads(path.read_text(encoding="utf-8"))
    requirements = importlib.import_module("requirements")  # It lies beside this script.
    [settings] = whole["tool"]["dynamic-metadata"]
    needed = requirements.dependencies(requirements.release_of(tensorflow), settings)
    return {**whole["project"], "dependencies": needed}


def requirement_of_extra(requirement: str, extra: str) -> str:
    package, _, marker = map(str.strip, requirement.partition(";"))
    return f'{package}; {f"({marker}) and " if marker else ""}extra == "{extra}"'


def metadata(project: dict[str, Any], root: Path) -> str:
    lines = [
        "Metadata-Version: 2.1",
        f"Name: {project['name']}",
        f"Version: {project['version']}",
        f"Summary: {project['description']}",
        f"License: {project['license']['text']}",
        f"Requires-Python: {project['requires-python']}",
        *(f"Requires-Dist: {requirement}" for requirement in project["dependencies"]),
    ]
    for extra, requirements in project["optional-dependencies"].items():
        lines.append(f"Provides-Extra: {extra}")
        lines += [f"Requires-Dist: {requirement_of_extra(item, extra)}" for item in requirements]
    readme = (root / project["readme"]).read_text(encoding="utf-8")
    return "\n".join([*lines, "Description-Content-Type: text/markdown", "", readme])


def record(files: dict[str, bytes], own_name: str) -> str:
    lines = []
    for name, data in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        lines.append(f"{name},sha256={digest},{len(data)}\n")
    return "".join(lines) + f"{own_name},,\n"


def pack(pyproject: Path, folder: Path, sources: dict[str, Path]) -> None:
    built_for = json.loads(sources["tftrt_ops/lib/build.json"].read_bytes())
    project = read_project(pyproject, built_for["tensorflow"])
    stem = f"{project['name'].replace('-', '_')}-{project['version']}"
    scripts = "".join(f"{name} = {target}\n" for name, target in project["scripts"].items())
    info = {
        "METADATA": metadata(project, pyproject.parent),
        "WHEEL": f"Wheel-Version: 1.0\nGenerator: bazel\nRoot-Is-Purelib: false\nTag: {TAG}\n",
        "entry_points.txt": f"[console_scripts]\n{scripts}",
        "licenses/LICENSE": pyproject.with_name("LICENSE").read_text(encoding="utf-8"),
    }
    files = {name: sources[name].read_bytes() for name in sorted(sources)}
    files |= {f"{stem}.dist-info/{name}": text.encode() for name, text in info.items()}
    record_name = f"{stem}.dist-info/RECORD"
    files[record_name] = record(files, record_name).encode()

    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / f"{stem}-{TAG}.whl", "w") as wheel:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)  # Its fixed date keeps the wheel reproducible.
            entry.external_attr = (0o100755 if data.startswith(b"\x7fELF") else 0o100644) << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    pairs = zip(sys.argv[4::2], map(Path, sys.argv[3::2]), strict=True)
    pack(Path(sys.argv[1]), Path(sys.argv[2]), dict(pairs))
