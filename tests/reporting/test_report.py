import dataclasses
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from rbpasta_jax import cli
from rbpasta_jax.evaluation.bootstrap import resample
from rbpasta_jax.evaluation.mean_ap import evaluate
from rbpasta_jax.evaluation.predictions import Predictions
from rbpasta_jax.inference.photograph import Photograph
from rbpasta_jax.reporting.gallery import MOST_OF_A_KIND, pick_examples
from rbpasta_jax.reporting.report import run_report, study_report
from rbpasta_jax.reporting.study_summary import Run, summarise
from rbpasta_jax.results import Results
from tfds_hicodet.body import PARTS
from tfds_hicodet.vocabulary import Vocabulary

MARKUP = '</script><img src=x onerror="window.ran=1">\'{{7*7}}$\\x$'
HOLD, PLAY, SIT, KICK = range(4)
ANN, HERS, OFF = (0, 0, 40, 100), (30, 40, 70, 60), (52, 40, 92, 60)
PAIRS = [(0, PLAY), (1, PLAY), (2, HOLD), (3, SIT), (4, PLAY)]
ROWS = [(0, PLAY, 0.9), (1, PLAY, 0.3), (2, PLAY, 0.8), (2, HOLD, 0.6)]


@pytest.fixture
def make_results(split):
    def make(verb="hold", pairs=PAIRS, **changes):
        names = (verb, "play", "sit_on", "kick"), ("bench", "guitar", "person")
        vocabulary = Vocabulary(*names, ((0, 1), (1, 1), (2, 0), (3, 0)))
        rows = [*((*row, ANN, HERS) for row in ROWS), (4, PLAY, 0.7, ANN, OFF)]
        predictions, truth = split([(*pair, ANN, HERS) for pair in pairs], rows, vocabulary)
        truth = dataclasses.replace(truth, image_names=tuple(verb + n for n in truth.image_names))
        test = evaluate(predictions, truth, unseen=[SIT])
        worse = evaluate(predictions._replace(scores=-predictions.scores), truth, unseen=[SIT])
        fields = {
            "test": test,
            "predictions": predictions,
            "truth": truth,
            "attention": np.full((len(rows), len(PARTS)), 0.8),
            "photograph": lambda _: Photograph.of(np.full((120, 160, 3), 128, np.uint8)),
            "rules": np.repeat([[0.5], [0.25], [1], [0.5]], len(PARTS), 1),
            "without_rules": worse,
            "untrained": worse,
            "untrained_predictions": None,
            "threshold": 0.5,
            "validation": None,
            "part_states": None,
            "pieces": {verb: worse},
            "fusion": {},
            "sources": {"rules": verb},
            "cut_by_caps": {},
            "synthetic": True,
            "pairs_trained_on": [9, 100, 0, 20],
            "history": [{"step": 1, "loss": 1.0}],
        }
        return Results(**fields | changes)

    return make


def page_of(results):
    return run_report(results, json.loads(json.dumps(pick_examples(results))))


def column(page, name):
    place = page.locator(".sortable th").all_text_contents().index(name) + 1
    return page.locator(f".sortable td:nth-child({place})").all_text_contents()


def test_a_run_writes_a_page_with_its_own_figures(show, demo_run):
    page, metrics = show((demo_run.workdir / "report.html").read_bytes()), demo_run.metrics
    assert page.locator(".headline b").first.inner_text() == f"{metrics['default']['full']:.2f}"
    assert column(page, "Default AP") == [f"{row['ap_default']:.2f}" for row in metrics["classes"]]
    lost = sorted(metrics["mistakes"]["lost_map"].values(), reverse=True)
    assert page.locator(".losses b").all_text_contents() == [f"{value:.2f}" for value in lost]
    assert page.locator(".example img:visible").count() == 12
    page.get_by_role("button", name="Show all").click()
    assert page.locator(".example:visible").count() == page.locator(".example").count() > 12


def test_the_page_marks_classes_and_shows_the_untrained_model(show, make_results):
    page = show(page_of(results := make_results()))
    marked = ["hold guitar", "play guitar", "sit on bench unseen no rule", "kick bench"]
    assert column(page, "Class") == marked
    untrained = page.locator("tr:has-text('before any training') td").nth(1).inner_text()
    assert untrained == f"{results.metrics()['untrained']['default']['full']:.2f}"
    assert column(page, "Costliest mistake") == ["", "poor box", "missed object", ""]
    hold = page.locator(".matrix tbody tr").first.locator("td").all_text_contents()
    assert hold == ["hold", "0", "1", "", "0", "0%", "0%"]


def test_the_gallery_is_filtered_by_class_and_by_kind(show, make_results):
    page = show(page_of(make_results()))

    def shown(name, kind):
        page.select_option("#by-class", name)
        page.select_option("#by-kind", kind)
        texts = page.locator(".example:visible figcaption").all_inner_texts()
        return sorted(text.splitlines()[0] for text in texts)

    assert len(shown("", "")) == 6
    assert shown("hold guitar", "") == ["hold guitar 0.60 hit", "play guitar 0.80 wrong verb"]
    assert shown("play guitar", "hit") == ["play guitar 0.90 hit"]
    assert shown("", "low score") == ["play guitar 0.30 low score"]
    assert shown("", "missed") == ["sit on bench missed missed object"]
    assert shown("sit on bench", "hit") == []
    page.get_by_role("link", name="Poor box").click()
    page.locator(".example:visible summary").click()
    assert "0.80 → 0.20" in page.inner_text(".example:visible")


def test_the_slider_gives_each_class_precision_and_recall(show, make_results):
    page = show(page_of(make_results(threshold=0.81)))
    assert page.inner_text("#cut-off") == "0.81"
    assert column(page, "Precision") == ["-", "100%", "-", "-"]
    assert column(page, "Recall") == ["0%", "33%", "0%", "-"]
    page.fill("#threshold", "10")
    assert page.inner_text("#cut-off") == "0.25"
    assert column(page, "Precision") == ["100%", "50%", "-", "-"]
    assert column(page, "Recall") == ["100%", "67%", "0%", "-"]
    assert page.inner_text(".controls [data-shows=precision]") == "60%"


def test_classes_sort_as_numbers_with_missing_figures_last(show, make_results):
    page = show(page_of(make_results()))
    for order in (["100.00", "50.00", "0.00", "-"], ["0.00", "50.00", "100.00", "-"]):
        page.get_by_role("button", name="Default AP").click()
        assert column(page, "Default AP") == order
    page.get_by_role("button", name="Class").click()
    assert column(page, "Class") == sorted(column(page, "Class"))


def test_a_model_that_finds_nothing_gets_a_page_of_bounded_size(show, make_results):
    nothing = {"predictions": Predictions.concatenate([]), "history": [], "untrained": None}
    results = make_results(pairs=[(image, image % 4) for image in range(200)], **nothing)
    page = show(page_of(dataclasses.replace(results, rules=np.ones_like(results.rules))))
    assert page.locator(".example").count() == MOST_OF_A_KIND
    assert page.locator("#by-class option").count() == 1 + 4
    assert "No prediction reaches" in page.inner_text(".findings")
    assert "No class has a rule" in page.inner_text("body")


def test_names_stay_text_in_a_run_and_in_a_study(show, make_results):
    results = make_results(MARKUP)
    run = Run(results.metrics(), resample(results.predictions, results.truth), None, 0)
    summary = summarise({0: {"none": {"a": run}, MARKUP: {"b": run}}}, [0])
    tables, vocabulary = {MARKUP: results.rules}, results.truth.vocabulary
    study = study_report(summary, pick_examples(results), MARKUP, tables, vocabulary)
    for content in (study, page_of(results)):
        page = show(content)
        assert page.evaluate("window.ran") is None
        assert page.locator("script").count() == 1 and not page.locator("[onerror]").count()
        assert column(page, "Class")[0] == f"{MARKUP} guitar"
        page.select_option("#by-class", f"{MARKUP} guitar")
        assert page.inner_text(".fault:visible") == f"Annotated as {MARKUP} guitar."
        assert "SYNTHETIC" in page.inner_text(".warning")
    assert MARKUP in page.inner_text(".findings")


@pytest.fixture
def command(demo_run):
    annotations = next(demo_run.source.glob("instances_test*"))
    return ["evaluate", str(demo_run.workdir / "predictions.csv"), f"--annotations={annotations}"]


def test_evaluate_gives_the_same_page_without_jax(show, demo_run, command, tmp_path):
    images = shutil.copytree(demo_run.source / "images", tmp_path / "images")
    gallery = json.loads((demo_run.workdir / "gallery.json").read_text())
    next(images.rglob(damaged := gallery["examples"][0]["image"])).write_bytes(b"not a picture")
    code = "import sys; from rbpasta_jax.cli import main; main(); assert 'jax' not in sys.modules"
    command += [f"--report={tmp_path / 'r.html'}", f"--images={images}"]
    command += [f"--threshold={demo_run.metrics['threshold']}"]
    done = subprocess.run([sys.executable, "-c", code, *command], capture_output=True, text=True)
    assert done.returncode == 0 and damaged in done.stderr
    assert done.stdout.split("\n\n")[-1].startswith("* ")

    def figures(path):
        page = show(path.read_bytes())
        return page.locator(".losses, .matrix").all_inner_texts(), page

    expected = figures(demo_run.workdir / "report.html")[0]
    own, page = figures(tmp_path / "r.html")
    assert own == expected
    assert page.locator(".example:not(:has(img))").count() == sum(
        example["image"] == damaged for example in gallery["examples"]
    )


def test_evaluate_refuses_bad_report_options(command, tmp_path):
    (photograph := tmp_path / "other.jpg").write_bytes(b"mine")
    report = f"--report={tmp_path / 'r.html'}"
    for options, message in [
        ([f"--report={command[1]}"], "one of the inputs"),
        ([f"--report={photograph}", f"--images={tmp_path}"], "one of the inputs"),
        ([f"--images={tmp_path}"], "Add --report"),
        ([report, f"--images={photograph}"], "not a folder"),
        ([report, f"--images={tmp_path}"], "none of the annotated photographs"),
        (["--threshold=nan"], "cannot be nan"),
    ]:
        with pytest.raises(SystemExit, match=message):
            cli.main([*command, *options])
    assert photograph.read_bytes() == b"mine" and not (tmp_path / "r.html").exists()
