"""The guide's commands, as they stand on the page. Every link of the manual must lead somewhere."""

import pathlib
import re
import shlex

import pytest

from rbpasta_jax import cli
from tests.questions.painted import BOWS, IDLE, SMOKES, paint
from tests.stand_ins import read_rows

ROOT = pathlib.Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_commands_lead_to_a_taught_model(published, owlvit_folder, tmp_path, monkeypatch):
    monkeypatch.setitem(published, "google/owlvit-base-patch32", owlvit_folder)
    monkeypatch.setitem(published, "facebook/detr-resnet-50", owlvit_folder)
    monkeypatch.chdir(tmp_path)
    for name, look in ("smoking", SMOKES), ("drinking", BOWS), ("none", IDLE):
        paint(look, path=tmp_path / "photos" / f"{name}.png")
        for index in range(10):
            paint(look, path=tmp_path / "examples" / name / f"{name}{index}.png")
    commands = re.findall(r"^    rbpasta (.*)", (ROOT / "docs/guide.md").read_text(), re.M)
    found = []
    for command in commands:
        cli.main(shlex.split(command))
        rows = read_rows(tmp_path / "answers/predictions.csv")
        found.append({(row["image"], row["verb"]) for row in rows if float(row["score"]) > 0.5})
    assert ("drinking.png", "drink") not in found[1]
    assert found[3] == {("smoking.png", "smoke"), ("drinking.png", "drink")}
    assert (tmp_path / "taught/report.html").exists() and (tmp_path / "my_model/captions").is_dir()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for name, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text())
    ):
        target = page.parent / name if name else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings]
