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
from rbpasta_jax.reporting.cases import MOST_OF_A_CLASS
from rbpasta_jax.reporting.gallery import pick_examples
from rbpasta_jax.reporting.report import run_report, study_report
from rbpasta_jax.reporting.results import Results
from rbpasta_jax.reporting.study_summary import Run, summarise
from rbpasta_jax.stages.photograph import Photograph
from tfds_hicodet.body import PARTS
from tfds_hicodet.errors import InputError
from tfds_hicodet.vocabulary import Vocabulary

MARKUP = '</script><img src=x onerror="window.ran=1">\'{{7*7}}$\\x$'
HOLD, PLAY, SIT, KICK = range(4)
ANN, HERS, OFF = (0, 0, 40, 100), (30, 40, 70, 60), (52, 40, 92, 60)
PAIRS = [(0, PLAY), (1, PLAY), (2, HOLD), (3, SIT), (4, PLAY)]
ROWS = [(0, PLAY, 0.9), (1, PLAY, 0.3), (2, PLAY, 0.8), (2, HOLD, 0.6), (4, PLAY, 0.7, ANN, OFF)]
NO_BOX, PHONE = (np.nan,) * 4, {"width": 360, "height": 640}


@pytest.fixture
def make_results(split):
    def make(verb="hold", pairs=PAIRS, rows=ROWS, thing="guitar", **changes):
        """A pair or a row that states no boxes has Ann's."""
        names = (verb, "play", "sit_on", "kick"), ("bench", thing, "person")
        vocabulary = Vocabulary(*names, ((0, 1), (1, 1), (2, 0), (3, 0)))
        pairs, rows = [(*p, ANN, HERS)[:4] for p in pairs], [(*r, ANN, HERS)[:5] for r in rows]
        predictions, truth = split(pairs, rows, vocabulary)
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


def cases(page):
    return page.locator(".case:visible > p:first-child").all_inner_texts()


def sort_mark(page):
    header = page.locator("th[aria-sort]")
    return header.text_content(), header.get_attribute("aria-sort")


def study_of(results, gallery, name="own"):
    run = Run(results.metrics(), resample(results.predictions, results.truth), None, 0)
    summary = summarise({0: {"none": {"a": run}, name: {"b": run}}}, [0])
    return study_report(summary, gallery, name, {name: results.rules}, results.truth.vocabulary)


def check_the_way_to_pictures(page):
    """On a phone: from the worst class's name to its pictures, and back."""
    page.set_viewport_size(PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    link, everything = page.locator(".sortable tbody tr:first-child a"), cases(page)
    link.scroll_into_view_if_needed()
    scrolled = page.eval_on_selector(".long", "(box) => (box.scrollLeft = 999, box.scrollLeft)")
    assert scrolled > 0 and link.bounding_box()["x"] >= 0
    top = page.evaluate("scrollY")
    link.click()
    assert {text.split(":")[0] for text in cases(page)} == {link.inner_text()}
    assert 0 < page.locator(".example:visible").first.bounding_box()["y"] < PHONE["height"]
    page.go_back()
    page.wait_for_function("(top) => scrollY === top", arg=top)
    assert page.input_value("#by-name") == "" and cases(page) == everything


def test_a_run_writes_a_page_with_its_own_figures(show, demo_run):
    page, metrics = show((demo_run.workdir / "report.html").read_bytes()), demo_run.metrics
    mean, _, missed, false_alarms = page.locator(".headline b").all_inner_texts()
    assert mean == f"{metrics['default']['full']:.2f}"
    assert int(missed) == metrics["test_pairs"] - metrics["mistakes"]["at_threshold"]["hits"]
    for name, place, total in ("False alarms", 2, false_alarms), ("Missed", 3, missed):
        kinds = page.locator(f".losses td:nth-child({place})").all_text_contents()
        assert sum(map(int, kinds)) == sum(map(int, column(page, name))) == int(total)
    ap = sorted(row["ap_default"] for row in metrics["classes"])
    assert column(page, "AP") == [f"{value:.2f}" for value in ap]
    lost = sorted(metrics["mistakes"]["lost_map"].values(), reverse=True)
    costs = [f"{value:.2f}" for value in lost if value]
    assert costs and page.locator(".losses b").all_text_contents()[: len(costs)] == costs
    assert page.locator(".example img:visible").count() == 6
    page.get_by_role("button", name="Show more").click()
    assert page.locator(".example img:visible").count() > 6
    sources = page.eval_on_selector_all(".example img", "(all) => all.map((one) => one.src)")
    assert len({*sources}) == len(sources)
    check_the_way_to_pictures(page)


def test_a_study_leads_from_a_class_to_its_pictures(show, make_results):
    page = show(study_of(results := make_results(), pick_examples(results)))
    assert column(page, "AP with none") == ["0.00", "50.00", "100.00", "-"]
    check_the_way_to_pictures(page)


def test_the_verdict_comes_first_if_there_is_one(show, make_results):
    page = show(page_of(make_results(verdict={"text": MARKUP})))
    assert page.inner_text("h1 + *") == MARKUP
    assert not show(page_of(make_results())).locator(".verdict").count()


def test_the_page_marks_classes_and_shows_the_untrained_model(show, make_results):
    page = show(page_of(results := make_results()))
    marked = ["sit on bench unseen no rule", "play guitar", "hold guitar", "kick bench"]
    assert column(page, "Class") == marked
    untrained = page.locator("tbody tr:has-text('Before training') td").nth(1).inner_text()
    assert untrained == f"{results.metrics()['untrained']['default']['full']:.2f}"
    assert column(page, "Costliest mistake") == ["missed object", "poor box", "", ""]
    hold = page.locator(".matrix tbody tr").first.locator("td").all_text_contents()
    assert hold == ["hold", "0", "1", "", "0", "0%", "0%"]


def test_the_pictures_are_filtered_and_a_pair_has_only_one(show, make_results):
    page = show(page_of(make_results()))

    def shown(**choices):
        for key in "name", "outcome", "kind":
            page.select_option(f"#by-{key}", choices.get(key, ""))
        return sorted(cases(page))

    assert len(shown()) == 6 and page.locator(".example").count() == 5
    assert shown(name="hold guitar") == ["hold guitar: found, score 0.60"]
    assert shown(name="play guitar", outcome="found") == ["play guitar: found, score 0.90"]
    assert shown(kind="wrong verb") == ["play guitar: false alarm, score 0.80 wrong verb"]
    assert shown(outcome="missed") == [
        "play guitar: missed, score 0.30 low score",
        "play guitar: missed, score 0.70 poor box",
        "sit on bench: missed missed object",
    ]
    assert shown(name="sit on bench", outcome="found") == []
    page.get_by_role("link", name="Poor box").click()
    page.locator(".case:visible summary").click()
    assert "0.80 → 0.20" in page.inner_text(".case:visible")


def test_labels_without_boxes_get_their_pictures(show, make_results):
    pairs = [(image, name, NO_BOX, NO_BOX) for image, name in enumerate([PLAY, PLAY, HOLD, SIT])]
    rows = [(0, PLAY, 0.9), (0, PLAY, 0.8), (1, PLAY, 0.2), (1, HOLD, 0.4), (4, PLAY, 0.7)]
    page = show(
        page_of(make_results(pairs=pairs, rows=[(*r, ANN, NO_BOX) for r in rows], thing=""))
    )
    assert page.locator(".headline b").all_inner_texts()[1:] == ["1", "3", "1"]
    assert "4 of the 5 predictions count" in page.inner_text("body")
    assert page.locator(".example").count() == page.locator(".example img").count() == 5
    page.get_by_role("link", name="play", exact=True).click()
    assert sorted(cases(page)) == [
        "play: false alarm, score 0.70 wrong pair",
        "play: found, score 0.90",
        "play: missed, score 0.20 low score",
    ]
    assert "“hold” scored 0.40" in page.inner_text("#gallery")
    assert "the labels lack it" in page.inner_text("#gallery")


def test_the_slider_gives_each_class_its_counts(show, make_results):
    page = show(page_of(make_results(threshold=0.81)))
    assert page.inner_text("#cut-off") == "0.81"
    assert column(page, "Precision") == ["-", "100%", "-", "-"]
    assert column(page, "Recall") == ["0%", "33%", "0%", "-"]
    assert column(page, "Missed") == ["1", "2", "1", "0"]
    page.fill("#threshold", "10")
    assert page.inner_text("#cut-off") == "0.25"
    assert column(page, "Precision") == ["-", "50%", "100%", "-"]
    assert column(page, "Recall") == ["0%", "67%", "100%", "-"]
    assert column(page, "False alarms") == ["0", "2", "0", "0"]
    assert page.inner_text(".controls [data-shows=precision]") == "60%"


def test_classes_sort_as_numbers_with_missing_figures_last(show, make_results):
    page = show(page_of(make_results()))
    assert sort_mark(page) == ("AP", "ascending")
    for order in (["100.00", "50.00", "0.00", "-"], ["0.00", "50.00", "100.00", "-"]):
        page.locator(".sortable th").nth(1).click()
        assert column(page, "AP") == order
    page.get_by_role("button", name="Class").click()
    assert column(page, "Class") == sorted(column(page, "Class"))


def test_sort_marks_and_filters_stay_true_after_the_slider_and_after_back(show, make_results):
    page = show(page_of(make_results(threshold=0.81)))
    page.get_by_role("button", name="Recall").click()
    page.select_option("#by-name", "hold guitar")
    page.fill("#threshold", "10")

    def leave_and_return():
        page.goto("about:blank")
        page.go_back()

    for move in (page.get_by_role("link", name="terms").click, leave_and_return, page.reload):
        move()
        assert (page.input_value("#threshold"), page.inner_text("#cut-off")) == ("10", "0.25")
        assert sort_mark(page) == ("Recall", "descending")
        assert column(page, "Recall") == ["100%", "67%", "0%", "-"]
        assert page.input_value("#by-name") == "hold guitar"
        assert cases(page) == ["hold guitar: missed, score 0.60 low score"]


def test_a_model_that_finds_nothing_gets_a_page_of_bounded_size(show, make_results):
    nothing = {"predictions": Predictions.concatenate([]), "history": [], "untrained": None}
    results = make_results(pairs=[(image, image % 2) for image in range(200)], **nothing)
    page = show(page_of(dataclasses.replace(results, rules=np.ones_like(results.rules))))
    assert MOST_OF_A_CLASS < page.locator(".example").count() <= 2 * MOST_OF_A_CLASS
    assert page.locator(".headline b").all_inner_texts()[1:] == ["0", "200", "0"]
    assert "No class has a rule" in page.inner_text("body")


def test_names_stay_text_in_a_run_and_in_a_study(show, make_results):
    results = make_results(MARKUP)
    for content in (study_of(results, pick_examples(results), MARKUP), page_of(results)):
        page = show(content)
        assert page.evaluate("window.ran") is None
        assert page.locator("script").count() == 1 and not page.locator("[onerror]").count()
        assert f"labelled “{MARKUP} guitar”" in page.inner_text("#gallery")
        page.locator(".sortable").get_by_role("link", name=f"{MARKUP} guitar").click()
        assert cases(page) == [f"{MARKUP} guitar: found, score 0.60"]
        assert "SYNTHETIC" in page.inner_text(".warning")
    assert MARKUP in page.inner_text(".findings")


def test_a_study_shows_the_galleries_of_earlier_releases(show, make_results):
    results = make_results()
    old = {"image": "0.jpg", "score": 0.25, "jpeg": pick_examples(results)["pictures"][0]["jpeg"]}
    first = old | {"name": "sit_on bench", "attention": [1] * len(PARTS), "rule": [1] * len(PARTS)}
    second = old | {"name": "sit on bench", "classes": ["sit on bench"], "row": 0, "why": ""}
    for gallery, expected in [
        (
            {
                "format_version": 1,
                "hits": [first | {"fault": ""}],
                "mistakes": [first | {"fault": "x"}],
            },
            ["false alarm, score 0.25", "found, score 0.25"],
        ),
        (
            {"format_version": 2, "examples": [second | {"kind": k} for k in ("low score", "hit")]},
            ["missed, score 0.25 low score", "found, score 0.25"],
        ),
    ]:
        page = show(study_of(results, gallery))
        page.get_by_role("link", name="sit on bench").click()
        assert cases(page) == [f"sit on bench: {text}" for text in expected]
    with pytest.raises(InputError, match="later version"):
        study_of(results, {"format_version": 99})


@pytest.fixture
def command(demo_run):
    annotations = next(demo_run.source.glob("instances_test*"))
    return ["evaluate", str(demo_run.workdir / "predictions.csv"), f"--annotations={annotations}"]


def test_evaluate_gives_the_same_page_without_jax(show, demo_run, command, tmp_path):
    images = shutil.copytree(demo_run.source / "images", tmp_path / "images")
    gallery = json.loads((demo_run.workdir / "gallery.json").read_text())
    next(images.rglob(damaged := gallery["pictures"][0]["image"])).write_bytes(b"not a picture")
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
        picture["image"] == damaged for picture in gallery["pictures"]
    )
    check_the_way_to_pictures(page)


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
