"""What a workdir may go on with, and what makes it another run's."""

import inspect
import json
import runpy

import pytest
from etils import epath

from rbpasta_jax.settings import Settings
from rbpasta_jax.training import identity, workdir
from rbpasta_jax.training.experiment import Experiment
from rbpasta_jax.training.identity import Step
from tests.stand_ins import ColourDetector, edit_json, write_labelled_pictures
from tfds_hicodet.errors import InputError

PIECES = """
import functools
from own_constants import POWER
from rbpasta_jax import register
from rbpasta_jax.training import losses

def helper(x):
    return x * 2  # doubled

@register.loss("own", weight=0.5)
def own(logits, targets):
    return helper(logits.attention.sum()) ** POWER

register.loss("borrowed", weight=3)(losses.attention)
register.reasoner("own")(functools.partial(register.reasoner["linear"].make))

def get_config():
    config = {}
    config.log_every = 10
"""
OWN = "train.losses=('own', 'borrowed')", "model.reasoner=own"


@pytest.fixture
def edit(own_pieces, tmp_path, monkeypatch):
    """Changes the user's files, and registers their pieces again."""
    monkeypatch.syspath_prepend(tmp_path)

    def write(old="", new=""):
        (tmp_path / "own_constants.py").write_text("POWER = 1".replace(old, new))
        (tmp_path / "pieces.py").write_text(PIECES.replace(old, new))
        runpy.run_path(str(tmp_path / "pieces.py"))

    write()
    return write


@pytest.fixture
def claim(tiny_config, tmp_path, monkeypatch):
    """As the main job does, in a folder that is taken to hold a checkpoint."""
    monkeypatch.setattr(workdir, "has_checkpoint", lambda _: True)
    folder = epath.Path(tmp_path / "run")

    def take(*overrides):
        settings = Settings.of(tiny_config("backbone.name=", *overrides))
        Experiment(settings, stored=workdir.stored_identity(folder)).claim(folder)
        return tmp_path / "run/run.json"

    return take


def to_format_3(record):
    later = ("registered ", "precision", "language model", "caption model", "scorer", "fusion.")
    later += ("data.folds", "candidates.min_person", "train.corrects", "rules.ground")
    for key in [key for key in record if key.startswith(later)]:
        del record[key]
    record["format_version"] = 3


@pytest.mark.parametrize(
    ("old", "new"),
    [("=0.5", "=5"), ("=3", "=4"), ("x * 2", "x * 3"), ("POWER = 1", "POWER = 2")],
    ids=["weight", "weight of a borrowed loss", "helper", "imported constant"],
)
def test_an_edited_piece_is_refused(edit, claim, old, new):
    claim(*OWN)
    edit(old, new)
    with pytest.raises(InputError, match=r"its registered \w+ 'own' differs"):
        claim(*OWN)


def test_a_comment_a_free_option_or_an_upgrade_does_not_stop_a_run(edit, claim, monkeypatch):
    before = claim(*OWN).read_text()
    assert json.loads(before)["registered loss 'borrowed'"][1] == 3
    monkeypatch.setattr(identity, "package_fingerprint", lambda: "another")
    for change in ("# doubled", "# twice"), ("= 10", "= 20"):
        edit(*change)
        assert claim(*OWN, "train.log_every=20", "model.dtype=bfloat16").read_text() == before


def test_a_run_of_format_3_goes_on_and_later_edits_are_seen(edit, claim):
    edit_json(claim(*OWN), to_format_3)
    with pytest.raises(InputError, match="its seed differs"):
        claim(*OWN, "seed=1")
    assert json.loads(claim(*OWN).read_text())["format_version"] == 3
    edit("x * 2", "x * 3")
    with pytest.raises(InputError, match="'own' differs"):
        claim(*OWN)


def test_format_3_knew_a_detector_by_its_definition(own_pieces, claim, tmp_path):
    own_pieces.detector("colours")(ColourDetector)
    source = write_labelled_pictures(tmp_path / "source")
    options = f"data.source={source}", "detector.kind=colours", "detector.pose="
    path = claim(*options)
    with pytest.raises(InputError, match="detector 'colours' differs"):
        claim(*options, "detector.name=other")
    edit_json(path, to_format_3)
    edit_json(path, lambda own: own["detector"].__setitem__(0, "class Earlier: ..."))
    with pytest.raises(InputError, match="its detector differs"):
        claim(*options)
    edit_json(path, lambda own: own["detector"].__setitem__(0, inspect.getsource(ColourDetector)))
    assert "registered detector 'colours'" in claim(*options).read_text()


@pytest.mark.parametrize(
    ("option", "first"),
    [
        ("candidates.nms_iou=0.3", Step.SCENES),
        ("model.dtype=bfloat16", Step.SCENES),
        ("train.soft_matches=False", Step.ROWS),
        ("seed=1", Step.FIRST_STAGE),
        ("rules.table=none", Step.WEIGHTS),
        ("rules.ground=False", Step.WEIGHTS),
        ("fusion.half_trust=5", Step.WEIGHTS),
        ("fusion.fit=False", Step.RESULTS),
    ],
)
def test_an_option_renews_its_step_and_all_later_ones(tiny_config, option, first):
    before, after = (
        Experiment(Settings.of(tiny_config("backbone.name=", "model.dtype=float32", *own))).identity
        for own in ((), (option,))
    )
    renewed = [step for step in Step if before.key(step) != after.key(step)]
    assert renewed == [step for step in Step if step >= first]
