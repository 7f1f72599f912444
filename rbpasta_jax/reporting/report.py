"""report.html: one self-contained page for a run, a study or any model's predictions."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jinja2
import numpy as np
from jaxtyping import Float

from rbpasta_jax.evaluation.counting import counted
from rbpasta_jax.evaluation.diagnosis import Diagnosis
from rbpasta_jax.reporting import charts, failures, study_tables
from rbpasta_jax.reporting.cases import KINDS, Outcome
from rbpasta_jax.reporting.gallery import class_name, pictures_in
from rbpasta_jax.reporting.results import Results
from rbpasta_jax.reporting.rule_figure import MAX_ROWS, rule_figure
from rbpasta_jax.reporting.study_tables import SETTING_NAMES, Table, subset_name
from rbpasta_jax.reporting.summary import ignored_text, main_facts, verdict_text
from rbpasta_jax.rules.table import has_rule
from tfds_hicodet.body import PARTS
from tfds_hicodet.vocabulary import Vocabulary

_CHANGES_SHOWN = 8
_LEAST_CHANGE = 0.005  # what rounds to zero is no change
_CLASSES_IN_FULL = 80  # beyond it, the heat map shows each of a verb's rules once

Json = Mapping[str, Any]
RuleTables = Mapping[str, Float[np.ndarray, "classes parts"]]


class Change(NamedTuple):
    name: str
    amount: float
    text: str


def run_report(results: Results, gallery: Json) -> bytes:
    metrics, tables = results.metrics(), {results.sources["rules"]: results.rules}
    classes, history, counts = metrics["classes"], results.history, results.pairs_trained_on
    ap, cells, changes = [row["ap_default"] for row in classes], {"AP": _ap_cells(classes)}, {}
    rows = {study_tables.WHOLE_MODEL: metrics}
    if results.untrained:
        rows["Before training"] = results.untrained
        cells["AP before training"] = _ap_cells(results.untrained["classes"])
    if unruled := results.without_rules:
        rows["With its rules switched off"] = unruled
        pairs = zip(ap, unruled["classes"], strict=True)
        gains = [None if own is None else own - row["ap_default"] for own, row in pairs]
        cells["Change from rules"] = ["-" if gain is None else f"{gain:+.2f}" for gain in gains]
        changes["its rules"] = _changes(classes, gains, cells["Change from rules"])
    rows |= {f"Piece: {study_tables.piece_name(n)}": one for n, one in results.pieces.items()}
    section = {
        "tables": [_map_table(metrics, rows)],
        "charts": _charts(
            {"": _curve(history, "loss")},
            {subset_name(s): _curve(history, f"validation_{s}") for s in metrics["default"]},
            {"": list(zip(counts, ap, strict=True))},
        ),
        "changes": changes,
    }
    return _model_page(
        metrics,
        results.diagnosis,
        section,
        subject="run",
        facts={"training steps": f"{history[-1]['step'] if history else 0:,}", **results.sources},
        classes=_class_table(classes, counts, cells, tables),
        synthetic=results.synthetic,
        heat_map=_heat_map(tables, results.truth.vocabulary),
        gallery=gallery,
    )


def evaluation_report(metrics: Json, diagnosis: Diagnosis, gallery: Json, source: str) -> bytes:
    """The run's page, without what only its training would know."""
    classes, counts = metrics["classes"], diagnosis.mistakes.truth.vocabulary.train_counts
    points = list(zip(counts or (), (row["ap_default"] for row in classes), strict=False))
    section = {
        "tables": [_map_table(metrics, {source: metrics})],
        "charts": _charts({}, {}, {"": points}),
        "changes": {},
    }
    return _model_page(
        metrics,
        diagnosis,
        section,
        subject="evaluation",
        facts={"predictions": source, "protocol": metrics["protocol"]},
        classes=_class_table(classes, counts, {"AP": _ap_cells(classes)}, {}),
        synthetic=False,
        gallery=gallery,
    )


def _model_page(
    metrics: Json, diagnosis: Diagnosis, section: dict[str, Any], **context: Any
) -> bytes:
    thresholds, mistakes = failures.thresholds(diagnosis), diagnosis.mistakes
    section["charts"] = {"Precision and recall": thresholds["chart"], **section["charts"]}
    return _render(
        metrics=metrics,
        verdict=verdict_text(metrics),
        findings=main_facts(metrics)[1:],  # the headline shows the first
        ignored=ignored_text(counted(mistakes.predictions, mistakes.truth), mistakes.truth),
        losses=failures.losses(diagnosis, metrics["mistakes"]["lost_map"]),
        costliest=failures.costliest(diagnosis),
        confusion=failures.confusion(diagnosis),
        thresholds=thresholds,
        sections=[{"title": "In detail", **section}],
        **context,
    )


def _map_table(metrics: Json, rows: Mapping[str, Json]) -> Table:
    counts = metrics["class_counts"]
    keys = [(a, b) for a in SETTING_NAMES for b in counts if counts[b] or b == "full"]
    header = [f"{SETTING_NAMES[setting]} {subset_name(subset)}" for setting, subset in keys]
    figures = [[name, *(_number(one[a].get(b)) for a, b in keys)] for name, one in rows.items()]
    return Table("mAP", ["", *header], [*figures, ["Classes", *(str(counts[b]) for _, b in keys)]])


def _ap_cells(classes: Sequence[Json]) -> list[str]:
    return [_number(row["ap_default"]) for row in classes]


def study_report(
    summary: Json, gallery: Json, gallery_run: str, tables: RuleTables, vocabulary: Vocabulary
) -> bytes:
    return _render(
        subject="study",
        thresholds=None,
        curve=study_tables.curve_chart(summary),
        curve_tables=study_tables.curve_tables(summary),
        synthetic=summary["synthetic"],
        facts={"seeds": ", ".join(map(str, summary["seeds"])), "pictures from": gallery_run},
        sections=[_cut_section(summary, cut, tables) for cut in summary["cuts"]],
        heat_map=_heat_map(tables, vocabulary),
        gallery=gallery,
    )


def _cut_section(summary: Json, cut: Json, tables: RuleTables) -> Json:
    arms = {arm["rules"]: arm for arm in cut["arms"]}
    classes, counts = cut["arms"][0]["classes"], cut["pairs_trained_on"]
    cells, changes, points = {}, {}, {}
    for position, (name, arm) in enumerate(arms.items()):
        figures = [row["ap_default"] for row in arm["classes"]]
        points[name] = [(n, ap and ap["mean"]) for n, ap in zip(counts, figures, strict=True)]
        if not position:
            cells[f"AP with {name}"] = list(map(study_tables.mean_text, figures))
            continue
        cells[f"Change with {name}"] = texts = list(map(study_tables.difference_text, figures))
        gains = [ap and ap["difference"]["mean"] for ap in figures]
        changes[name] = _changes(classes, gains, texts)
    return {
        "title": study_tables.cut_name(cut["pairs_per_verb"]).capitalize(),
        "tables": study_tables.cut_tables(summary, cut),
        "charts": _charts(
            {name: _curve(arm["history"], "classes") for name, arm in arms.items()},
            {name: _curve(arm["history"], "validation_full") for name, arm in arms.items()},
            points,
            loss="class loss",
            note=", first seed",
        ),
        "changes": changes,
        "classes": _class_table(classes, counts, cells, tables),
    }


def _curve(history: Sequence[Json], key: str) -> list[tuple[float, Any]]:
    return [(entry["step"], entry.get(key)) for entry in history]


def _charts(
    losses: charts.Series,
    validation: charts.Series,
    precision: charts.Series,
    *,
    loss: str = "loss",
    note: str = "",
) -> dict[str, bytes]:
    """By title. A chart with nothing to show is left out."""

    def measured(series: charts.Series) -> charts.Series:
        kept = {name: [p for p in points if p[1] is not None] for name, points in series.items()}
        return {name: points for name, points in kept.items() if points}

    drawn = {}
    if series := measured(losses):
        drawn[f"Training {loss}{note}"] = charts.curves(series, loss)
    if series := measured(validation):
        drawn[f"Validation mAP{note}"] = charts.curves(series, "mAP")
    if series := measured(precision):
        drawn["Each class's AP against its training labels"] = charts.ap_by_training_count(series)
    return drawn


def _changes(classes: Sequence[Json], gains: Sequence[float | None], texts: list[str]) -> Json:
    named = zip(map(_class_name, classes), gains, texts, strict=True)
    changes = [Change(name, gain, text) for name, gain, text in named if gain is not None]
    changes.sort(key=lambda change: -abs(change.amount))
    sides = {
        side: [change for change in changes if sign * change.amount >= _LEAST_CHANGE]
        for side, sign in {"Helped": 1, "Hurt": -1}.items()
    }
    return {
        "measured": len(changes),
        "largest": max((abs(change.amount) for change in changes), default=0),
        "sides": {side: (len(some), some[:_CHANGES_SHOWN]) for side, some in sides.items()},
    }


def _class_table(
    classes: Sequence[Json],
    counts: Sequence[float] | None,
    cells: Mapping[str, list[str]],
    tables: RuleTables,
) -> Json:
    ruled = np.any([has_rule(table) for table in tables.values()], axis=0)

    def tags(index: int, row: Json) -> list[str]:
        unseen = row.get("unseen") or (counts and not counts[index])
        unruled = ruled.any() and not ruled[index]  # where none has a rule, the page says it once
        marks = {"unseen": unseen, "rare": row["rare"] and not unseen, "no rule": unruled}
        return [tag for tag, applies in marks.items() if applies]

    first, *others = cells.items()  # the page sorts by the first
    columns = dict([first, ("Test labels", [str(row["test_pairs"]) for row in classes]), *others])
    if counts:
        columns["Training labels"] = [f"{n:g}" for n in np.round(counts, 1)]
    return {
        "names": [(_class_name(row), tags(index, row)) for index, row in enumerate(classes)],
        "columns": columns,
    }


def _class_name(row: Json) -> str:
    return class_name(row["verb"], row["object"])


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def _heat_map(tables: RuleTables, vocabulary: Vocabulary) -> Json | None:
    tables = {name: table for name, table in tables.items() if has_rule(table).any()}
    if not tables:
        return None
    rows = np.hstack(list(tables.values()))
    ruled = classes = np.flatnonzero(has_rule(rows))
    if len(ruled) > _CLASSES_IN_FULL:
        keys = np.column_stack([np.array(vocabulary.classes)[:, 0], rows])[ruled]
        classes = ruled[np.unique(keys, axis=0, return_index=True)[1]][: MAX_ROWS // len(tables)]
    svg = rule_figure(tables, vocabulary, classes=classes.tolist())
    return {"svg": svg, "shown": len(classes), "ruled": len(ruled), "classes": len(rows)}


def _render(gallery: Json, **context: Any) -> bytes:
    pictures = pictures_in(gallery)
    loader = jinja2.PackageLoader("rbpasta_jax.reporting")
    pages = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    pages.filters["base64"] = lambda data: base64.b64encode(data).decode()
    pages.filters |= {"number": _number, "thousands": "{:,}".format}
    script = loader.get_source(pages, "report.js")[0]
    page = pages.get_template("report.html").render(
        script=script,
        script_hash=hashlib.sha256(script.encode()).digest(),
        parts=PARTS,
        pictures=pictures,
        pictured={
            key: {case[key] for picture in pictures for case in picture["cases"]}
            for key in ("name", "outcome", "kind")
        },
        outcomes=[outcome.label for outcome in Outcome],
        kinds=KINDS,
        synthetic_note=study_tables.SYNTHETIC,
        **context,
    )
    return page.encode(errors="backslashreplace")
