"""Where the page's files are, and what a content security policy must say of them."""

import base64
import hashlib
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

STATIC = Path(__file__).with_name("static")


def plotly_script() -> Path:
    """Found without importing plotly, which is slow."""
    package = find_spec("plotly")
    assert package and package.origin
    return Path(package.origin).with_name("package_data") / "plotly.min.js"


@cache
def plotly_styles() -> str:
    """plotly adds two style sheets: an empty one that it fills rule by rule, and one for maps."""
    for_maps = re.findall(r"textContent=`(\.maplibregl[^`]*)`", plotly_script().read_text("utf-8"))
    return " ".join(map(allowance, ["", *for_maps]))


def allowance(text: str) -> str:
    """What lets exactly this inline script or style sheet through."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
