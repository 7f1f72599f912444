"""What a prepared dataset holds, as a table."""

from tfds_hicodet import hico
from tfds_hicodet.dataset import Dataset
from tfds_hicodet.names import listed
from tfds_hicodet.phrases import spelt
from tfds_hicodet.vocabulary import NO_OBJECT

_BY_CLASS = "pairs_of_each_class"
_WARNINGS = {
    "objects_never_detected": "the detections never find {}. Check their numbering and detector.",
    "objects_outside_coco": "COCO's 80 objects lack {}. Only an open-vocabulary detector, or "
    "--detections, can find them.",
    "animations_cut_to_one_frame": "only the first frame is used of {}.",
}


def audit_warnings(dataset: Dataset) -> list[str]:
    """What a user should know before waiting for a run."""
    return [f"Note: {note}" for note in dataset.audit["train"].get("notes", ())] + [
        f"Note: {warning.format(listed(names))}"
        for key, warning in _WARNINGS.items()
        if (names := sorted({name for own in dataset.audit.values() for name in own.get(key, ())}))
    ]


def audit_text(dataset: Dataset) -> str:
    vocabulary, audit = dataset.vocabulary, dataset.audit
    table, notes = [["", *audit]], []
    for key in (key for key in audit["train"] if key not in ("notes", _BY_CLASS)):
        label, cells = key.replace("_", " "), []
        for split, findings in audit.items():
            if isinstance(value := findings.get(key, 0), list):
                if value and key not in _WARNINGS:
                    notes.append(f"{split} {label}: {listed(value)}")
                value = len(value)
            cells.append(f"{value:,}" if isinstance(value, int) else value or "none")
        if {*cells} - {"0", "none"}:
            table.append([label, *cells])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join(
        [
            f"{dataset.name}: {len(vocabulary.classes)} classes "
            f"({len(vocabulary.rare or ())} rare), {len(vocabulary.verbs)} verbs, "
            f"{len({*vocabulary.objects} - {NO_OBJECT})} objects, "
            f"{len(vocabulary.part_states)} part states",
            *(f"{a:<{widths[0]}}  {b:>{widths[1]}}  {c:>{widths[2]}}" for a, b, c in table),
            _classes_text(dataset),
            *notes,
            *audit_warnings(dataset),
        ]
    )


def _classes_text(dataset: Dataset) -> str:
    """Every one, since a misread label shows as a class that should not be there."""
    if dataset.vocabulary.class_names == hico.vocabulary().class_names:
        return "Classes: HICO-DET's"
    names = [spelt(*own) for own in dataset.vocabulary.class_names]
    if _BY_CLASS not in dataset.audit["train"]:  # as earlier releases stored it
        return f"Classes: {', '.join(names)}"
    rows = zip(names, *(own[_BY_CLASS] for own in dataset.audit.values()), strict=True)
    return "Classes, with their pairs: " + ", ".join(f"{name} ({sum(n):,})" for name, *n in rows)
