"""The examples in the README, the docs and configs/ work, and their links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from updater import limits
from updater.config import load_config, parse_config

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
OWN_TEST = {"families.md"}  # its code is a package, which tests/inference installs


@pytest.mark.parametrize("page", [page for page in PAGES if page.name not in OWN_TEST], ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page, tmp_path, start):
    program, config, daemon = [], None, None
    for language, code in re.findall(r"^```(toml|python)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL):
        if language == "toml":
            config = code
            assert parse_config(config).streams
            if name := re.match(r"# (\S+\.toml)\n", code):
                program.append(f"open({name[1]!r}, 'w').write({code!r})")
            continue
        if "127.0.0.1:740" in code:
            if not daemon or config not in daemon.path.read_text():
                daemon = start(config)
            for port, address in {7401: daemon.serve, 7402: daemon.listen, 7403: daemon.publish}.items():
                code = code.replace(f"tcp://127.0.0.1:{port}", address)
        program.append(code)
    ran = subprocess.run([sys.executable, "-c", "\n".join(program)], cwd=tmp_path, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], anchor


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.toml")), ids=lambda path: path.name)
def test_an_example_config_loads(path):
    assert load_config(path).streams


def test_the_table_of_limits_is_the_codes():
    rows = re.findall(r"^\| `([A-Z_]+)` \| ([\d,e]+) \|", (ROOT / "docs/production.md").read_text(), re.MULTILINE)
    documented = {name: float(value.replace(",", "")) for name, value in rows}
    assert documented == {name: value for name, value in vars(limits).items() if name.isupper()}


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []
