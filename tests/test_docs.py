"""The manual's examples work."""

import re
import runpy
from pathlib import Path

import pytest

import edgewise

DOCS = Path(__file__).parents[1] / "docs"


def example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)[1]


def test_the_python_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(example("python.md", "python"), {})
    assert capsys.readouterr().out.startswith("Yes: ")


def test_the_example_target_loads(tmp_path):
    (path := tmp_path / "doorbell.toml").write_text(example("targets.md", "toml"))
    assert edgewise.targets(path)[0].ram.bytes == 192 * 1024


def test_the_list_of_operators_is_current():
    page = runpy.run_path(DOCS.parent / "tools" / "operator_docs.py")["page"]()
    assert (DOCS / "operators.md").read_text("utf-8") == page, "run `python tools/operator_docs.py`"


def test_the_reference_is_current_and_lists_every_argument():
    tool = runpy.run_path(DOCS.parent / "tools" / "reference_docs.py")
    assert (DOCS / "reference.md").read_text("utf-8") == tool["page"](), "run `python tools/reference_docs.py`"
    for name, function, docstring in tool["entries"]():
        listed = [each for names, _ in tool["arguments"](docstring) for each in names]
        assert docstring, name
        assert sorted(listed) == sorted(each.name for each in (tool["parameters"](function) if function else ())), name


@pytest.mark.oracle
def test_the_notebook_goes_from_a_model_to_firmware(tmp_path):
    pytest.importorskip("torch")
    nbclient, nbformat = map(pytest.importorskip, ("nbclient", "nbformat"))
    notebook = nbformat.read(DOCS.parent / "examples" / "firmware.ipynb", 4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    shown = [each["data"] for cell in notebook.cells for each in cell.get("outputs", ()) if "data" in each]
    assert [each["text/plain"].split()[1] for each in shown if "<iframe" in each["text/html"]] == [
        "No:",
        "Yes:",
        "Yes:",
    ]
    assert "void shapes_run(void *arena);" in (tmp_path / "firmware" / "shapes.h").read_text("utf-8")


def test_every_link_leads_to_a_page_and_a_heading():
    for page in [DOCS.parent / "README.md", *DOCS.glob("*.md")]:
        for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE) if anchor else []
            slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert not anchor or anchor in slugs, f"{page.name} links to {file}#{anchor}"
