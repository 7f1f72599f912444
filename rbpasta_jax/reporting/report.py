"""report.html: one self-contained page for a run, a study or any model's predictions."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jinja2
import numpy as np
from jaxtyping import Float

from rbpasta_jax.evaluation.diagnosis import Diagnosis
from rbpasta_jax.evaluation.mistakes import MISTAKES
from rbpasta_jax.reporting import charts, failures, study_tables
from rbpasta_jax.reporting.gallery import LOW_SCORE, MOST_OF_A_KIND
from rbpasta_jax.reporting.rule_figure import MAX_ROWS, rule_figure
from rbpasta_jax.reporting.study_tables import SETTING_NAMES, Table, subset_name
from rbpasta_jax.reporting.summary import main_facts
from rbpasta_jax.results import Results
from rbpasta_jax.rules.table import has_rule
from tfds_hicodet.body import PARTS
from tfds_hicodet.vocabulary import Vocabulary

_CHANGES_SHOWN = 8
_LEAST_CHANGE = 0.005  # what rounds to zero is no change
_CLASSES_IN_FULL = 80  # beyond it, the heat map shows each of a verb's rules once
_COSTLIEST = "Costliest mistake"

Json = Mapping[str, Any]
RuleTables = Mapping[str, Float[np.ndarray, "classes parts"]]


class Change(NamedTuple):
    name: str
    amount: float
    text: str


def run_report(results: Results, gallery: Json) -> bytes:
    metrics, tables = results.metrics(), {results.sources["rules"]: results.rules}
    classes, history, counts = metrics["classes"], results.history, results.pairs_trained_on
    ap, cells, changes = [row["ap_default"] for row in classes], {}, {}
    rows = {study_tables.piece_name(name): one for name, one in results.pieces.items()}
    if results.untrained:
        rows["Fused, before any training"] = results.untrained
        cells["Untrained AP"] = [_number(row["ap_default"]) for row in results.untrained["classes"]]
    rows["Fused"] = metrics
    if unruled := results.without_rules:
        rows["Fused, rules switched off at test time"] = unruled
        pairs = zip(ap, unruled["classes"], strict=True)
        gains = [None if own is None else own - row["ap_default"] for own, row in pairs]
        cells["Change from rules"] = ["-" if gain is None else f"{gain:+.2f}" for gain in gains]
        changes["its rules"] = _changes(classes, gains, cells["Change from rules"])
    keys = _headline_keys(metrics)
    labels = [f"{SETTING_NAMES[setting]} {subset_name(subset)}" for setting, subset in keys]
    figures = [[name, *(_number(one[a].get(b)) for a, b in keys)] for name, one in rows.items()]
    losses = ("loss", "classes", "interactiveness", "attention", "states")
    section = {
        "tables": [Table("What each piece earns", ["Piece", *labels], figures)],
        "charts": _charts(
            {name: _curve(history, name) for name in losses},
            {subset_name(s): _curve(history, f"validation_{s}") for s in metrics["default"]},
            {"": list(zip(counts, ap, strict=True))},
        ),
        "changes": changes,
        "classes": _class_table(classes, counts, _ap_cells(classes) | cells, tables),
    }
    return _model_page(
        metrics,
        results.diagnosis,
        section,
        {"steps": f"{history[-1]['step'] if history else 0:,}", **results.sources},
        subject="run",
        synthetic=results.synthetic,
        heat_map=_heat_map(tables, results.truth.vocabulary),
        examples=gallery["examples"],
    )


def evaluation_report(metrics: Json, diagnosis: Diagnosis, gallery: Json, source: str) -> bytes:
    """The run's page, without what only its training would know."""
    classes, counts = metrics["classes"], diagnosis.mistakes.truth.vocabulary.train_counts
    points = list(zip(counts or (), (row["ap_default"] for row in classes), strict=False))
    section = {
        "tables": [],
        "charts": _charts({}, {}, {"": points}),
        "changes": {},
        "classes": _class_table(classes, counts, _ap_cells(classes), {}),
    }
    facts = {"predictions": source, "protocol": metrics["protocol"]}
    context = {"subject": "evaluation", "synthetic": False, "examples": gallery["examples"]}
    return _model_page(metrics, diagnosis, section, facts, **context)


def _model_page(
    metrics: Json, diagnosis: Diagnosis, section: dict[str, Any], facts: Json, **context: Any
) -> bytes:
    thresholds = failures.thresholds(diagnosis)
    section["charts"] = {"Precision and recall": thresholds["chart"], **section["charts"]}
    section["classes"]["columns"][_COSTLIEST] = failures.costliest(diagnosis)
    size = f"{metrics['test_pairs']:,} pairs in {metrics['images']:,} images"
    return _render(
        facts={"test split": size, **facts},
        headline=[
            (SETTING_NAMES[a], subset_name(b), _number(metrics[a][b]), metrics["class_counts"][b])
            for a, b in _headline_keys(metrics)
        ],
        findings=main_facts(metrics),
        losses=failures.losses(diagnosis, metrics["mistakes"]["lost_map"]),
        confusion=failures.confusion(diagnosis),
        thresholds=thresholds,
        sections=[{"title": "In detail", **section}],
        **context,
    )


def _headline_keys(metrics: Json) -> list[tuple[str, str]]:
    subsets = [name for name, count in metrics["class_counts"].items() if count or name == "full"]
    return [(setting, subset) for setting in SETTING_NAMES for subset in subsets]


def _ap_cells(classes: Sequence[Json]) -> dict[str, list[str]]:
    return {
        f"{name} AP": [_number(row[f"ap_{setting}"]) for row in classes]
        for setting, name in SETTING_NAMES.items()
    }


def study_report(
    summary: Json, gallery: Json, gallery_run: str, tables: RuleTables, vocabulary: Vocabulary
) -> bytes:
    return _render(
        subject="study",
        thresholds=None,
        curve=study_tables.curve_chart(summary),
        curve_tables=study_tables.curve_tables(summary),
        synthetic=summary["synthetic"],
        facts={"seeds": ", ".join(map(str, summary["seeds"])), "gallery from": gallery_run},
        sections=[_cut_section(summary, cut, tables) for cut in summary["cuts"]],
        heat_map=_heat_map(tables, vocabulary),
        examples=gallery["examples"],
    )


def _cut_section(summary: Json, cut: Json, tables: RuleTables) -> Json:
    arms = {arm["rules"]: arm for arm in cut["arms"]}
    classes, counts = cut["arms"][0]["classes"], cut["pairs_trained_on"]
    cells, changes, points = {}, {}, {}
    for position, (name, arm) in enumerate(arms.items()):
        figures = [row["ap_default"] for row in arm["classes"]]
        points[name] = [(n, ap and ap["mean"]) for n, ap in zip(counts, figures, strict=True)]
        if not position:
            cells[f"Default AP with {name}"] = list(map(study_tables.mean_text, figures))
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
        drawn[f"Validation mAP{note}"] = charts.curves(series, "Default mAP")
    if series := measured(precision):
        drawn["AP against training count"] = charts.ap_by_training_count(series)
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

    columns = {"Training pairs": [f"{n:g}" for n in np.round(counts, 1)]} if counts else {}
    return {
        "names": [(_class_name(row), tags(index, row)) for index, row in enumerate(classes)],
        "columns": {**columns, "Test pairs": [str(row["test_pairs"]) for row in classes], **cells},
    }


def _class_name(row: Json) -> str:
    return f"{row['verb']} {row['object']}".replace("_", " ")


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


def _render(**context: Any) -> bytes:
    loader = jinja2.PackageLoader("rbpasta_jax.reporting")
    pages = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    pages.filters["base64"] = lambda data: base64.b64encode(data).decode()
    script = loader.get_source(pages, "report.js")[0]
    page = pages.get_template("report.html").render(
        script=script,
        script_hash=hashlib.sha256(script.encode()).digest(),
        parts=PARTS,
        kinds=[*(kind.label for kind in MISTAKES), LOW_SCORE, "hit"],
        most_of_a_kind=MOST_OF_A_KIND,
        text_columns=[_COSTLIEST],
        synthetic_note=study_tables.SYNTHETIC,
        **context,
    )
    return page.encode(errors="backslashreplace")
