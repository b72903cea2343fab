"""The Dockerfile's build, replayed under a folder that stands for the image's root."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.programs import ROOT

_IMAGE_PATH = re.compile(r"(?<![\w.])/(?=opt/|var/|usr/src/|etc/)")
_NETWORK = re.compile(r"PIP_.*|HOME|SSL_CERT_.*|.*_CA_BUNDLE|.*_PROXY", re.IGNORECASE)


class Image:
    """Has nothing of the tests' environment but Python, pip, and the way to a package index."""

    def __init__(self, root):
        self.root, base = root, root / "bin"
        base.mkdir()
        (base / "python3").symlink_to(Path(sys.executable).resolve())
        (base / "pip").symlink_to(Path(sys.executable).with_name("pip"))
        self.variables = {"PATH": f"{base}:{os.defpath}"}
        self.folder = self.entrypoint = self.user = None
        self._stage = None
        for line in (ROOT / "deploy/Dockerfile").read_text().splitlines():
            if line and not line.startswith("#"):
                self._follow(*self.inside(line).split(" ", 1))

    def inside(self, text):
        return _IMAGE_PATH.sub(f"{self.root}/", text)

    def _follow(self, instruction, text):
        match instruction:
            case "FROM":
                if self._stage == "build":
                    shutil.rmtree(self.folder)  # The last stage has no source to fall back on.
                self._stage = text.partition(" AS ")[2]
            case "ENV":
                name, value = text.split("=")
                self.variables[name] = value.replace("$PATH", self.variables["PATH"])
            case "WORKDIR":
                self.folder = Path(text)
                self.folder.mkdir(parents=True)
            case "COPY" if text == ". .":
                self._copy_context()
            case "COPY":
                *_, source, target = text.split()
                assert source == target
                assert any(Path(source).iterdir()), f"the build left {source} empty"
            case "RUN" if self._stage == "build":
                self._run(text)
            case "ENTRYPOINT":
                self.entrypoint = json.loads(text)
            case "USER":
                self.user = text
            case _:
                assert instruction in ("CMD", "EXPOSE") or text.startswith("useradd"), text

    def _copy_context(self):
        for name in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
            if (ROOT / name).is_dir():
                ignore = shutil.ignore_patterns("__pycache__")
                shutil.copytree(ROOT / name, self.folder / name, ignore=ignore)
            else:
                shutil.copy(ROOT / name, self.folder)

    def _run(self, command):
        network = {name: value for name, value in os.environ.items() if _NETWORK.fullmatch(name)}
        # Most modules are never imported, and compiling them all is slow.
        variables = network | self.variables | {"PIP_COMPILE": "false"}
        subprocess.run(command, shell=True, cwd=self.folder, env=variables, check=True)
