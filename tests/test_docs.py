"""Runs the code of the README, the docs and the notebooks, with chains cut very short."""

import re
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
import pooch
import pymc as pm
import pytest

import bnpreg as bnp
from benchmarks.datasets import DATA

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
LEVERAGE = "RajanData.mat"
SHORT = {"draws": 30, "tune": 5, "chains": 2, "cores": 1, "compute_convergence_checks": False}

# Such short chains do not mix, but a fold that fails is a fault.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "error:Some folds failed")


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


def blocks(page):
    """A page's Python blocks, padded so that a traceback gives the page's line numbers."""
    text = page.read_text(encoding="utf-8")
    found = re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return ["\n" * text.count("\n", 0, block.start(1)) + block[1] for block in found]


def cells(notebook):
    return [cell for cell in nbformat.read(notebook, 4).cells if cell.cell_type == "code"]


@pytest.fixture
def execute(interpreted, monkeypatch, tmp_path):
    """Run pieces of code in one namespace, in an empty folder, and render their figures."""
    sample, cross_validate = pm.sample, bnp.cross_validate
    monkeypatch.setattr(pm, "sample", lambda **options: sample(**options | SHORT))
    # Folds in other processes would not see the patch above.
    monkeypatch.setattr(
        bnp, "cross_validate", lambda model, **options: cross_validate(model, **options | SHORT)
    )
    monkeypatch.setattr(pooch, "os_cache", lambda project: tmp_path)
    monkeypatch.setattr(pooch.core, "stream_download", lambda *_, **__: pytest.fail("A download"))
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")

    def run(pieces):
        namespace = {"__name__": "__main__"}
        for name, source in pieces:
            exec(compile(source, name, "exec"), namespace)
            for number in plt.get_fignums():
                plt.figure(number).canvas.draw()
            plt.close("all")

    with plt.rc_context():
        yield run


@each([page for page in PAGES if blocks(page)])
def test_a_page_runs(path, execute):
    execute((str(path), block) for block in blocks(path))


@pytest.mark.long
@each(NOTEBOOKS)
def test_a_notebook_runs(path, execute, tmp_path):
    sources = [cell.source for cell in cells(path)]
    if any(LEVERAGE in source for source in sources):
        if not (DATA / LEVERAGE).is_file():
            pytest.skip(f"{LEVERAGE} is not in {DATA}; set BNPREG_DATA to its folder.")
        shutil.copy(DATA / LEVERAGE, tmp_path)
    execute((f"{path.name}, cell {n}", source) for n, source in enumerate(sources, start=1))


@each(NOTEBOOKS)
def test_a_notebook_is_committed_with_its_figures_and_no_warnings(path):
    code = cells(path)
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    outputs = [output for cell in code for output in cell.outputs]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not [o for o in outputs if o.output_type == "error" or o.get("name") == "stderr"]


@each(PAGES)
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", path.read_text("utf-8")):
        file = path.parent / target if target else path
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_public_name_is_documented():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    assert not [name for name in bnp.__all__ if not re.search(rf"`(bnp\.)?{name}\b", text)]
