"""What a prepared dataset holds, as a table."""

from tfds_hicodet.dataset import Dataset
from tfds_hicodet.names import listed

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
    for key in (key for key in audit["train"] if key != "notes"):
        label, cells = key.replace("_", " "), []
        for split, findings in audit.items():
            if isinstance(value := findings[key], list):
                if value and key not in _WARNINGS:
                    notes.append(f"{split} {label}: {listed(value)}")
                value = len(value)
            cells.append(f"{value:,}" if isinstance(value, int) else value or "none")
        table.append([label, *cells])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join(
        [
            f"{dataset.name}: {len(vocabulary.classes)} classes "
            f"({len(vocabulary.rare or ())} rare), {len(vocabulary.verbs)} verbs, "
            f"{len(vocabulary.objects)} objects, {len(vocabulary.part_states)} part states",
            *(f"{a:<{widths[0]}}  {b:>{widths[1]}}  {c:>{widths[2]}}" for a, b, c in table),
            *notes,
            *audit_warnings(dataset),
        ]
    )
