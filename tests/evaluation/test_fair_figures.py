"""Leaks that would raise a figure, and walks and embeddings that must not be misjudged."""

import csv
import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import binomtest

import gaittorch
from gaittorch import GaitError
from gaittorch.cli import app
from gaittorch.data import Walk
from gaittorch.evaluation import PROTOCOLS, Protocol
from gaittorch.protocols.splits import Splits
from tests.evaluation.test_evaluation import CROSS_VIEW, SAME_VIEW


def test_a_model_that_shares_names_is_refused_unless_they_are_different_people(store):
    model = gaittorch.train(store, "gei-lda", subjects="5-8", views="072")
    with pytest.raises(GaitError, match="--different-people"):
        gaittorch.evaluate(store, model=model, views="090")  # The same walks, from another camera.
    with pytest.raises(GaitError, match="new to the model"):
        gaittorch.evaluate(store, protocol=CROSS_VIEW, model=model, different_people=True)
    assert gaittorch.evaluate(store, model=model, views="090", different_people=True).rank1


def test_a_model_of_the_protocols_own_gallery_is_scored_with_a_note(store, walkers):
    model = gaittorch.train(store, "gei-lda", SAME_VIEW, subjects="1-3")
    for data in store, walkers:
        options = {"views": "090", "subjects": "1-2", "workers": 1}
        result = gaittorch.evaluate(data, protocol=SAME_VIEW, model=model, **options)
        assert "trained on the gallery walks" in result.notes[0]


@pytest.mark.parametrize("leak", ["another camera", "cut short", "cut short and renamed"])
def test_a_model_of_the_gallery_and_of_the_probes_in_any_form_is_refused(leak, walkers, tmp_path):
    rows = ["path,subject"]
    for walk in gaittorch.load(walkers, subjects="1-2", views="090", workers=1).walks:
        path = walkers / walk.path
        if walk.condition == "cl" and leak == "another camera":
            path = path.parents[1] / "072/072.pkl"
        elif walk.condition == "cl":
            frames, path = pickle.loads(path.read_bytes()), tmp_path / f"{len(rows)}.npy"
            np.save(path, frames[1:])
        elif walk.walk not in ("nm-01", "nm-02", "nm-03", "nm-04"):
            continue
        rows.append(f"{path},{'x' if 'renamed' in leak else ''}{walk.subject}")
    (tmp_path / "walks.csv").write_text("\n".join(rows))
    model = gaittorch.train(tmp_path / "walks.csv", "gei-lda", workers=1)
    options = {"views": "090", "subjects": "1-2", "workers": 1}
    with pytest.raises(GaitError, match="may know the probes"):
        gaittorch.evaluate(walkers, protocol=SAME_VIEW, model=model, **options)


def test_leave_one_out_leaves_out_every_pass_of_a_recording():
    walks = [
        Walk(person, "", "", "", f"{person}/{clip}.mp4", part=part)
        for person in "ab"
        for clip in "xy"
        for part in (1, 2)
    ]
    rounds = Splits(PROTOCOLS["leave-one-out"], walks, 0).of_fold(np.arange(8))
    found = [(round_.probes.tolist(), len(round_.gallery)) for round_ in rounds]
    assert found == [([0, 1], 6), ([2, 3], 6), ([4, 5], 6), ([6, 7], 6)]


@pytest.mark.parametrize(
    ("protocol", "counts"),
    [
        ("holdout", ["8 sequences (view 072)"]),
        ("leave-one-out", ["8 sequences (view 072)"]),
        (
            Protocol("p", ("nm-01",), {"cl": ("cl-*",)}, test_subjects="1-6"),
            ["42 sequences (view 090)", "6 sequences (view 072)", "22 sequences"],
        ),
    ],
)
def test_every_walk_that_is_left_out_is_counted_in_every_form(protocol, counts, store, tmp_path):
    whole = gaittorch.load(store)
    rows = [i for i, walk in enumerate(whole.walks) if walk.view == "090" or walk.walk == "nm-01"]
    result = gaittorch.evaluate(whole.take(rows), "gei-nn", protocol)
    assert len(result.notes) == len(counts)
    assert all(f"Left out {count}" in result.table() for count in counts)
    if protocol == "holdout":
        result.export(tmp_path)
        _, row = csv.reader((tmp_path / "identification.csv").read_text().splitlines())
        assert row[-1].endswith(result.notes[0])
        assert "Left out 8 sequences" in (tmp_path / "identification.tex").read_text()


def test_when_no_walk_is_usable_the_error_says_so(store):
    with pytest.raises(GaitError, match="Skipped 160 unusable sequences"):
        gaittorch.evaluate(store, lambda batch: np.full((len(batch), 1), np.nan))


def test_a_partition_file_gets_advice(store):
    with pytest.raises(GaitError, match="TRAIN_SET as train_subjects"):
        gaittorch.evaluate(store, protocol="CASIA-B.json")


def test_a_perfect_score_has_the_interval_of_its_count(store):
    trials = gaittorch.evaluate(store, "gei-nn", SAME_VIEW).sets["nm"]
    perfect = replace(trials, rank=np.ones_like(trials.rank))
    low = binomtest(32, 32).proportion_ci().low
    assert perfect.interval() == pytest.approx([100 * low, 100])


def write_embeddings(file, walks, values):
    labels = {
        name: np.char.encode([getattr(walk, name) for walk in walks])
        for name in ("subject", "condition", "take")
    }
    np.savez(file, features=values, view=[float(walk.view) for walk in walks], **labels)
    return file


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_embeddings_in_parts_are_matched_by_the_mean_distance_of_a_part(metric, store, tmp_path):
    side = gaittorch.load(store, views="090")
    values = np.random.default_rng(0).normal(size=(80, 5, 3)) * [1, 3, 9]
    file, scores = write_embeddings(tmp_path / "e.npz", side.walks, values), tmp_path / "s.npz"
    options = {"embeddings": file, "scores": scores, "settings": {"metric": metric}}
    gaittorch.evaluate(side, protocol=SAME_VIEW, **options)
    enrolled = np.array([walk.condition == "nm" and walk.take < "05" for walk in side.walks])
    distance = np.mean([cdist(part[~enrolled], part[enrolled], metric) for part in values.T.mT], 0)
    expected = (metric == "cosine") - distance.reshape(48, 8, 4).min(2)
    np.testing.assert_allclose(np.load(scores)["scores"], expected, atol=1e-4)


def test_labels_in_utf8_bytes_are_read_and_each_file_gets_a_row(walkers, tmp_path, capsys):
    walks = gaittorch.load(walkers, subjects="1-2", views="090").walks
    walks = [replace(walk, subject=f"José{walk.subject}") for walk in walks]
    rows = [f"{walkers / w.path},{w.subject},{w.condition},{w.take},90" for w in walks]
    manifest = tmp_path / "walks.csv"
    manifest.write_text("\n".join(["path,subject,condition,take,view", *rows]), "utf-8")
    command = ["evaluate", str(manifest), "-m", "gei-nn"]
    for name in "first.npz", "second.npz":
        write_embeddings(tmp_path / name, walks, np.repeat([[0.0], [1.0]], 10, 0))
        command += ["--embeddings", str(tmp_path / name)]
    app(command, standalone_mode=False)
    table = [line.split()[:2] for line in capsys.readouterr().out.splitlines()]
    assert table[-2:] == [["first.npz", "100.0"], ["second.npz", "100.0"]]
