"""The JavaScript host that every WebGPU artifact carries."""

from __future__ import annotations

import re
from importlib.resources import files

# The modules of js/, each after those that it imports.
_MODULES = ("errors", "tensor", "files", "gpu", "dispatcher", "requests", "submitter", "session")
_HEADER = "// Runs a WebGPU artifact of gqa_compiler. index.d.ts documents the API.\n"
_EXPORTS = "export { GqaError, InferenceSession, requestDevice, Tensor };\n"
_LINKS = re.compile(r"^(?:(?:import .*;|/\*\* @import .*)\n+|export )", re.MULTILINE)


def host_files() -> dict[str, str]:
    """The modules are joined, so that a page needs one request and a project one file."""
    folder = files(__package__) / "js"
    parts = (_LINKS.sub("", (folder / f"{name}.js").read_text("utf-8")) for name in _MODULES)
    return {
        "index.js": "\n".join([_HEADER, *parts, _EXPORTS]),
        "index.d.ts": (folder / "index.d.ts").read_text("utf-8"),
        "package.json": '{ "type": "module" }\n',  # or Node takes index.js for CommonJS
    }
