"""How `align` chooses a map, where the scores are given."""

from collections import namedtuple

import pytest

from chainer_acvae import AcvaeError
from chainer_acvae.aligning import choice
from chainer_acvae.aligning.aligner import Aligner
from chainer_acvae.auditing.adversaries import PATIENT
from chainer_acvae.auditing.quick import LeakAndKept
from chainer_acvae.training import saved

pytestmark = pytest.mark.filterwarnings("ignore:Warning. with lambda")
Fitted = namedtuple("Fitted", "kind blur rows")
KINDS = "none", "linear", "flow", "sparing"


@pytest.fixture(scope="module")
def run(train, make_sites):
    return saved.open_run(train(make_sites(250), epochs=1))


@pytest.fixture
def align(run, monkeypatch):
    """Each list has a figure for each of KINDS. The model that it gives is a `Fitted`."""

    def posteriors(self, fitted, held):
        assert not set(map(bytes, fitted.rows.x)) & set(map(bytes, held.x))
        assert len(fitted.rows) + len(held) == len(run[1].train)
        return fitted

    monkeypatch.setattr(Aligner, "alignment", lambda a, kind, blur, *_: Fitted(kind, blur, a._rows))
    monkeypatch.setattr(Aligner, "posteriors", posteriors)
    monkeypatch.setattr(Aligner, "aligned_model", lambda self, fitted: fitted)
    monkeypatch.setattr(choice, "FLOW_ROWS", 100)

    def given(quickly, patiently=None, kept=(0.9,) * 4, asked="auto", blur=None, error=0.01):
        def judged(self, fitted, also):
            self.guessing, number = 0.5, KINDS.index(fitted.kind)
            given.tried.extend([fitted.kind] * (PATIENT in also))
            leak = (patiently if patiently and PATIENT in also else quickly)[number]
            share = 0.9 if fitted.blur == choice.FAINT_BLUR else kept[number]
            return LeakAndKept(leak, 0.01, share, error)

        given.tried = []
        monkeypatch.setattr(choice.Judge, "__call__", judged)
        return choice.align(run[0], run[1].train, asked, blur, 0)

    return given


@pytest.mark.parametrize(
    ("quickly", "patiently", "chosen", "tried"),
    [
        ((0.9, 0.7, 0.55), None, "flow", ["flow"]),
        ((0.9, 0.555, 0.55), None, "linear", ["linear", "flow"]),  # within a standard error
        ((0.9, 0.55, 0.55), (0.9, 0.8, 0.6), "flow", ["linear", "flow"]),
        ((0.9, 0.6, 0.5), (0.9, 0.62, 0.7), "linear", ["flow", "linear"]),
    ],
)
def test_the_choice_is_the_patient_adversarys_on_rows_that_no_map_has_seen(
    align, run, quickly, patiently, chosen, tried
):
    found = align(quickly, patiently)
    assert (found.kind, found.model.kind, align.tried, found.notes) == (chosen, chosen, tried, ())
    assert (len(found.model.rows) == len(run[1].train)) == (chosen != "flow")


def test_a_map_that_is_asked_for_is_taken_and_faces_the_patient_adversary(align):
    found = align((0.9, 0.6, 0.5), (0.9, 0.7, 0.5), asked="linear")
    assert found.kind == "linear" and found.scores["linear"].leak == 0.7
    assert found.blur is None and not align((0.9,), asked="none").notes


@pytest.mark.parametrize(
    ("kept", "error", "chosen"),
    [(0.71, 0.01, "linear"), (0.69, 0.01, "sparing"), (0.69, 0.08, "linear")],
)
def test_the_target_is_spared_if_over_half_of_it_would_surely_go(align, kept, error, chosen):
    """Guessing keeps 0.5."""
    scores = {"quickly": (0.9, 0.5, 0.5, 0.7), "kept": (0.9, kept, kept, 0.6), "error": error}
    found, forced = align(**scores), align(**scores, asked="linear")
    assert (found.kind, forced.kind) == (chosen, "linear")
    assert len(found.notes) == len(forced.notes) == (chosen == "sparing")
    assert all("part of the leak stays" in note for note in found.notes)
    assert all(note.startswith("Warning") and "keeps it" in note for note in forced.notes)
    assert not align(**scores, asked="sparing").notes


def test_a_map_that_raises_the_leak_is_passed_over_or_warned_of(align):
    raises, declined = align((0.6, 0.63, 0.7)).notes
    assert raises.startswith("The linear map raises") and "none is applied" in declined
    (warned,) = align((0.6, 0.63), asked="linear").notes
    assert warned.startswith("Warning: the linear map raises the leak from 0.600 to 0.630")
    assert not align((0.6, 0.61), asked="linear").notes and not align((0.6, 0.7, 0.5)).notes


def test_a_blur_is_used_and_is_warned_of_if_it_takes_most_of_the_target(align):
    light, heavy = (align((0.9, 0.5, 0.5), kept=(kept,) * 3, blur=2) for kept in (0.8, 0.6))
    assert light.model.blur == 2 and not light.notes and "from 0.900 to 0.600" in heavy.notes[0]


def test_few_axes_get_the_quantile_map_and_many_rows_the_flow():
    assert choice.equalising_maps(2_000, 1) == ["linear", "quantile"]
    assert choice.equalising_maps(2_000, 2) == ["linear", "quantile", "flow"]
    assert choice.equalising_maps(1_999, 3) == ["linear"]


def test_the_sparing_map_needs_a_target(run):
    rows = run[1].train
    with pytest.raises(AcvaeError, match="trained with a"):
        choice.align(run[0], type(rows)(rows.x, rows.s), "sparing", None, 0)
