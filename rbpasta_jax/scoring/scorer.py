"""Does this person do it, and with which box? Two weighted sums of named terms say so.

For a person and a phrase there are these outcomes: they do it with one of the boxes, they do it
with none of them, or they do not do it. Each sum is the log-odds of an outcome against the last.
`rbpasta fit` fits the weights.
"""

from collections.abc import Collection, Iterator
from typing import Any, cast

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import expit, log_expit

from rbpasta_jax.prior import rivals
from rbpasta_jax.prior.network import LayoutLogits
from rbpasta_jax.scoring.contact import contact
from rbpasta_jax.scoring.model import Model
from rbpasta_jax.scoring.triplets import Judged, Triplets
from tfds_hicodet import hico
from tfds_hicodet.boxes import area, iou
from tfds_hicodet.vocabulary import NO_INTERACTION, NO_OBJECT

# These are true beside more striking actions, so a view's rivals say little about them.
QUIET_VERBS = (
    *("carry", "check", "hold", "inspect", "lean_on", "lie_on", "look_at", NO_INTERACTION),
    *("sit_at", "sit_in", "sit_on", "stand_on", "touch", "watch", "wear"),
)
UNBOXED = "unboxed "  # begins the name of a weight of the second sum
_PLAUSIBLE = -5.0  # log-odds from the view alone, below which no box would make an answer
_TYPICAL_FIT, _TYPICAL_LEAD = 10.0, -12.0  # of a phrase that is as likely true as not
_CLEAR_LEAD = 3.0  # people who have it take nothing from one another
_SMALL, _LEAST_PROMINENCE = 1 / np.e, 0.15
_SAME_PLACE = 0.2  # IoU
_DOUBT = 8  # the power of a box's score by which it counts as a larger person

Terms = Iterator[tuple[str, Any]]  # each is a number, or an array that broadcasts to the sum's


def judge(triplets: Triplets) -> Judged:
    model, shape = triplets.model, (len(triplets.people.images), len(triplets.model.rules))
    weights, cells = cast(dict[str, float], model.scorer), triplets.cells
    boxed, unboxed = np.zeros(len(cells)), np.zeros(shape)
    if "taught" in model.tables:
        unboxed += _taught(model, cast(np.ndarray, triplets.views))
        boxed += unboxed.ravel()[cells]
    for name, term in terms(triplets):
        total = unboxed if name.startswith(UNBOXED) else boxed
        total += weights[name] * term
    odds = np.exp(boxed.clip(max=30))
    others = 1 + np.bincount(cells, odds, unboxed.size).reshape(shape)
    boxed -= np.log((others + np.exp(unboxed.clip(max=30))).ravel()[cells] - odds)
    return Judged(boxed.astype(np.float32), (unboxed - np.log(others)).astype(np.float32))


def terms(triplets: Triplets) -> Terms:
    """One at a time, since a crowd with many phrases has millions of rows."""
    model, people, cells = triplets.model, triplets.people, triplets.cells
    shape, names = (len(people.images), len(model.rules)), model.vocabulary.class_names
    is_quiet = np.array([verb in QUIET_VERBS for verb, _ in names])
    is_new = np.isin([thing for _, thing in names], hico.vocabulary().objects, invert=True)
    sides = np.array([triplets.scenes[image].size.min() for image in people.images])
    areas = np.maximum(area(people.boxes), 1)
    largest = np.maximum(areas, _best_of(people.images, areas * people.scores**_DOUBT))
    shared: dict[str, Any] = {
        "bias": 1,
        "quiet verb": is_quiet,
        "person score": _sureness(people.scores)[:, None],
    }
    boxed = {
        "new object": is_new,
        "prominence": np.log(_LEAST_PROMINENCE + areas / largest)[:, None],
    }
    unboxed = {"small person": np.log(np.minimum(areas / sides**2 / _SMALL, 1))[:, None]}
    if triplets.views is not None:
        fits = rivals.fits(triplets.views, model.tables)
        lead = fits.beside_actions - _TYPICAL_LEAD + _taught(model, triplets.views)
        lead = np.minimum(lead, _CLEAR_LEAD)
        shared |= _of_the_view(fits, is_quiet)
        shared["best person"] = ~is_quiet * (lead - _best_of(people.images, lead))
        # OWL-ViT often misnames a box, and its objects' layouts are unknown, so the view says more.
        objects = model.vocabulary.class_table[:, 1]
        boxed["object's look"] = is_new * fits.object_beside_things[:, objects]
        boxed["quiet verb on a new object"] = is_new & is_quiet
        boxed["object not in use"] = (is_new & is_quiet) * fits.beside_uses
        yield "best name", _best_name(triplets, fits.objects)
        unboxed["no object"] = np.array([thing == NO_OBJECT for _, thing in names])
    for name, term in (shared | unboxed).items():
        yield UNBOXED + name, term
    for name, term in (shared | boxed).items():
        yield name, np.broadcast_to(term, shape).astype(np.float32).ravel()[cells]
    yield from _of_the_boxes(triplets, is_quiet[triplets.classes])


def may_involve(
    model: Model, views: Float[np.ndarray, "people width"], objects: Collection[str]
) -> bool:
    """Whether anyone may be doing a thing with one of these objects, by the views alone."""
    names, weights = model.vocabulary.class_names, cast(dict[str, float], model.scorer)
    is_quiet = np.array([verb in QUIET_VERBS for verb, _ in names])
    fits = rivals.fits(views, model.tables)
    own = _of_the_view(fits, np.zeros_like(is_quiet)) | {"bias": 1}
    odds = sum(weights[UNBOXED + name] * own[name] for name in own) + _taught(model, views)
    # A thing that is merely held or worn may be too small to show in the view.
    matters = (odds > _PLAUSIBLE) | is_quiet
    return bool(matters[:, [thing in objects for _, thing in names]].any())


def _of_the_view(fits: rivals.Fits, is_quiet: Bool[np.ndarray, " classes"]) -> dict[str, Any]:
    lead = fits.beside_actions - _TYPICAL_LEAD
    return {
        "fit": fits.alone - _TYPICAL_FIT,
        "shortfall": ~is_quiet * log_expit(lead),  # a rival that fits better is strong evidence
    }


def _of_the_boxes(triplets: Triplets, is_quiet: Bool[np.ndarray, " rows"]) -> Terms:
    candidates, pairs = triplets.candidates, triplets.pairs
    scores = np.maximum(candidates.detector_scores[pairs, 1], 1e-3)
    yield "object score", _sureness(scores)
    yield "best object", np.log(scores / _best_of(triplets.cells, scores))
    yield "layout", (layout := _layout(triplets))
    yield "contact", ~is_quiet * (touch := contact(triplets))
    yield "contact of a quiet verb", is_quiet * touch
    same_thing = candidates.members[pairs, 1] * len(triplets.model.rules) + triplets.classes
    yield "nearest person", layout + touch - _best_of(same_thing, layout + touch)


def _best_name(
    triplets: Triplets, fits: Float[np.ndarray, "people objects"]
) -> Float[np.ndarray, " rows"]:
    """How far the view prefers another new object that was found in the same place."""
    names, candidates = triplets.model.vocabulary.objects, triplets.candidates
    is_new, leads = np.isin(names, hico.vocabulary().objects, invert=True), []
    people = np.split(fits, np.cumsum([own.people for own in triplets.scenes.values()])[:-1])
    for scene, own in zip(triplets.scenes.values(), people, strict=True):
        boxes, objects, _ = scene.things
        is_near = (iou(boxes[:, None], boxes) > _SAME_PLACE) & is_new[objects]
        by_thing = own[:, objects]
        best = np.where(is_near, by_thing[:, None], -np.inf).max(-1)
        leads.append(np.minimum(by_thing - best, 0)[tuple(scene.pairs.T)])
    return (np.concatenate(leads) * is_new[candidates.objects])[triplets.pairs]


def _layout(triplets: Triplets) -> Float[np.ndarray, " rows"]:
    """How likely the verb is where two boxes lie so, by HICO-DET's annotations."""
    verbs, objects = expit(cast(LayoutLogits, triplets.layout).verbs), triplets.candidates.objects
    model, found = triplets.model, np.zeros(len(triplets.pairs), np.float32)
    of_rows = objects[triplets.pairs]
    for thing in np.unique(objects):
        mixtures = model.tables["verb_mixtures"][model.vocabulary.class_table[:, 1] == thing]
        found[of_rows == thing] = (verbs[objects == thing] @ mixtures.T).ravel()
    return np.log(found + 1e-9)


def _taught(model: Model, views: Float[np.ndarray, "people width"]) -> Any:
    table = model.tables.get("taught")
    return 0 if table is None else views @ table[:, :-1].T + table[:, -1]


def _sureness(scores: Float[np.ndarray, " boxes"]) -> Float[np.ndarray, " boxes"]:
    """Their log-odds, from zero for a box that is given down."""
    return np.log(np.maximum(scores, 1e-3) * 0.005 / (1.005 - scores))


def _best_of(groups: Int[np.ndarray, " items"], values: np.ndarray) -> np.ndarray:
    """For each item, the greatest value in its group."""
    best = np.full((groups.max(initial=0) + 1, *values.shape[1:]), -np.inf, values.dtype)
    np.maximum.at(best, groups, values)
    return best[groups]
