"""Which package an installed program belongs to, read from the files around it. Nothing is run."""

import contextlib
import json
import os
import re
from pathlib import Path

from evidence.collector.harnesses import HARNESSES

VERSION = re.compile(r"(?<!\d)\d+\.\d+\.\d[\w.+-]*")


def find_program(command: str, project: Path) -> Path | None:
    folders = [project] if "/" in command else map(Path, os.get_exec_path())
    return next((path for folder in folders if (path := folder / command).is_file()), None)


def npm_package(folder: Path) -> dict[str, str]:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        manifest = json.loads((folder / "package.json").read_bytes())
        return {"package": str(manifest["name"]), "ecosystem": "npm", "version": str(manifest["version"])}
    return {}


def npm_package_of(file: Path) -> dict[str, str]:
    for folder in file.resolve().parents:
        scoped = folder.parent.name.startswith("@")
        if (folder.parent.parent if scoped else folder.parent).name == "node_modules":
            return npm_package(folder)
    return {}


def python_package_of(program: Path, module: str = "") -> dict[str, str]:
    """The distribution that installed this script or, for an interpreter, the one named like this module."""
    environment = (program if module else program.resolve()).parent.parent
    for info in environment.glob("lib/python*/site-packages/*.dist-info"):
        name, _, version = info.stem.partition("-")
        scripts = info / "entry_points.txt"
        if module:
            found = name.lower() == module.partition(".")[0].lower()
        else:
            found = scripts.exists() and f"\n{program.name}=" in scripts.read_text().replace(" ", "")
        if found:
            return {"package": name.replace("_", "-"), "ecosystem": "pypi", "version": version}
    return {}


def harness_version(harness: str) -> str:
    """Of the copy on the PATH. Installers that use no npm put the version in a folder's or the file's name."""
    if not (program := find_program(HARNESSES[harness].program, Path())):
        return ""
    if "node_modules" in (real := program.resolve()).parts:
        return npm_package_of(real).get("version", "")
    return next((name for name in (real.name, real.parent.name) if VERSION.fullmatch(name)), "")
