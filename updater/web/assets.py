"""Where the page's files are."""

from importlib.metadata import distribution
from pathlib import Path

STATIC = Path(__file__).with_name("static")
# The hash of an empty style sheet: plotly adds one, and then fills it rule by rule.
PLOTLY_STYLES = "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"


def plotly_script() -> Path:
    return Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js")))
