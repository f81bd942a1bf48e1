"""The manual's examples work."""

import re
import runpy
from pathlib import Path

import edgewise

DOCS = Path(__file__).parents[1] / "docs"


def example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[1]


def test_the_python_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(example("commands.md", "python"), {})
    assert capsys.readouterr().out.startswith("True ")


def test_the_example_target_loads(tmp_path):
    (path := tmp_path / "doorbell.toml").write_text(example("targets.md", "toml"))
    assert edgewise.targets(path)[0].ram.bytes == 192 * 1024


def test_the_list_of_operators_is_current():
    page = runpy.run_path(DOCS.parent / "tools" / "operator_docs.py")["page"]()
    assert (DOCS / "operators.md").read_text() == page, "run `python tools/operator_docs.py`"


def test_every_link_leads_to_a_page_and_a_heading():
    for page in [DOCS.parent / "README.md", *DOCS.glob("*.md")]:
        for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
            slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert not anchor or anchor in slugs, f"{page.name} links to {file}#{anchor}"
