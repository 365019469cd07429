import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.neighbors import KNeighborsClassifier

import gaittorch
from gaittorch import GaitError, ops
from gaittorch.evaluation import PROTOCOLS
from gaittorch.evaluation.measures import NO_RANK, Trials, true_ranks
from gaittorch.methods import METHODS, create
from tests.trees import write_lab

SAME_VIEW = "casia-b-same-view"
CROSS_VIEW = replace(PROTOCOLS["casia-b-cross-view"], train_subjects="1-4", test_subjects="5-8")


def energy(batch):
    return ops.energy_image(batch.masks, batch.lengths)


class Spy:
    """Records which walks each step was shown. Its one feature is the walk's area."""

    def __init__(self, store):
        self.names = dict(
            zip(gaittorch.extract(store, self).values[:, 0].tolist(), store.walks, strict=True)
        )
        assert len(self.names) == len(store)
        self.rounds = []

    def __deepcopy__(self, memo):
        return self

    def extract(self, batch):
        weights = torch.rand(64, 44, generator=torch.Generator().manual_seed(0))
        return (energy(batch).cpu().double() * weights).sum((1, 2))[:, None] % 100

    def walks(self, features):
        return {self.names[value] for value in features[:, 0].tolist()}

    def fit(self, features, people):
        self.train = self.walks(features)

    def enroll(self, features, people):
        self.gallery, self.people = self.walks(features), len(people.unique())

    def score(self, features):
        self.rounds.append((self.train, self.gallery, self.walks(features)))
        return torch.zeros(len(features), self.people)


def rounds_of(store, protocol, **options):
    spy = Spy(gaittorch.load(store))
    gaittorch.evaluate(store, spy, protocol, **options)
    assert all(not probes & (train | gallery) for train, gallery, probes in spy.rounds)
    return spy.rounds


def labels(walks, name):
    return {getattr(walk, name) for walk in walks}


def test_same_view_enrols_four_normal_walks_and_fits_on_them_alone(store):
    rounds = rounds_of(store, SAME_VIEW)
    assert len(rounds) == 2
    for train, gallery, probes in rounds:
        assert train == gallery
        assert labels(gallery, "walk") == {"nm-01", "nm-02", "nm-03", "nm-04"}
        assert len(probes) == 8 * 6
        assert len(labels(gallery | probes, "view")) == 1


@pytest.mark.parametrize(("protocol", "count"), [(CROSS_VIEW, 2), ("casia-b-validation", 6)])
def test_cross_view_trains_on_other_people_and_probes_other_views(protocol, count, store):
    rounds = rounds_of(store, protocol)
    assert len(rounds) == count
    for train, gallery, probes in rounds:
        assert not labels(train, "subject") & labels(gallery | probes, "subject")
        assert len(train) == 20 * (8 - len(labels(gallery, "subject")))
        assert not labels(gallery, "view") & labels(probes, "view")


def test_leave_one_out_probes_each_walk_against_all_others_of_its_view(store):
    rounds = rounds_of(store, "leave-one-out", subjects="1-2")
    assert {(len(gallery), len(probes)) for _, gallery, probes in rounds} == {(19, 1)}
    assert len(set().union(*(probes for *_, probes in rounds))) == 40


def test_holdout_is_seeded_and_keeps_the_views_of_a_walk_together(store):
    def held_out(seed):
        rounds = rounds_of(store, "holdout", seed=seed)
        return [{(walk.subject, walk.walk) for walk in probes} for *_, probes in rounds]

    first, second = held_out(0)
    assert first == second == held_out(0)[0] != held_out(1)[0]
    assert len(first) == 8 * 3


@pytest.mark.parametrize("protocol", ["holdout", "leave-one-out"])
def test_two_cameras_of_one_walk_stay_together_without_a_view_column(
    protocol, store, walkers, tmp_path
):
    walks = gaittorch.load(store, subjects="1-2").walks
    rows = [f"{walkers / w.path},{w.subject},{w.condition},{w.take}" for w in walks]
    (tmp_path / "walks.csv").write_text("\n".join(["path,subject,condition,take", *rows]))
    for _, gallery, probes in rounds_of(tmp_path / "walks.csv", protocol):
        assert not labels(gallery, "name") & labels(probes, "name")


def test_a_protocol_with_a_missing_comma_or_overlapping_sets_is_refused(store):
    with pytest.raises(GaitError, match="with its comma"):
        replace(CROSS_VIEW, probes={"cl": "cl-*"})
    with pytest.raises(GaitError, match="cl-01 is in two probe sets"):
        gaittorch.evaluate(
            store, "gei-nn", replace(CROSS_VIEW, probes={"a": ("*",), "b": ("cl*",)})
        )


def test_rank_1_equals_a_plain_scikit_learn_pipeline(store):
    features = gaittorch.extract(store, energy, views="090")
    X, y = features.values.flatten(1).cpu().numpy(), np.array([w.subject for w in features.walks])
    walk = np.array([w.walk for w in features.walks])
    gallery = np.isin(walk, ["nm-01", "nm-02", "nm-03", "nm-04"])
    model = KNeighborsClassifier(1).fit(X[gallery], y[gallery])
    result = gaittorch.evaluate(store, energy, SAME_VIEW, views="090")
    for name in "nm", "bg", "cl":
        probes = ~gallery & np.char.startswith(walk, name)
        assert result.rank1[name] == pytest.approx(100 * model.score(X[probes], y[probes]))
    assert result.rank1["cl"] < 100


@pytest.mark.parametrize("name", METHODS)
def test_every_method_keeps_the_contract(name, store, device):
    data = gaittorch.load(store, views="090", subjects="1-4")
    method, (batch,) = create(name), data.batches(device)
    features, people = method.extract(batch), torch.arange(40, device=device) // 10
    (alone,) = data.take([7]).batches(device)
    torch.testing.assert_close(
        method.extract(alone)[0], features[7], atol=1e-4, rtol=1e-3, equal_nan=True
    )
    kept = features.clone()
    gallery = torch.arange(40, device=device) % 10 >= 6
    method.fit(features[gallery], people[gallery])
    method.enroll(features[gallery], people[gallery])
    scores = method.score(features)
    assert scores.shape == (40, 4)
    assert len(scores.unique()) > 100
    torch.testing.assert_close(method.score(features[5:6]), scores[5:6], atol=1e-2, rtol=1e-3)
    torch.testing.assert_close(features, kept, equal_nan=True)
    normal = torch.arange(40, device=device) % 10 >= 4
    assert (scores.argmax(1) == people)[normal].float().mean() > 0.9


def test_broken_and_unenrolled_probes_count_as_wrong(walkers, tmp_path):
    root = shutil.copytree(walkers, tmp_path / "data")
    (root / "001/nm-05/090/090.pkl").write_bytes(b"broken")
    for take in "1234":
        shutil.rmtree(root / f"002/nm-0{take}")
    result = gaittorch.evaluate(root, "gei-nn", SAME_VIEW, views="090")
    record = result.to_dict()
    assert (record["probes"]["nm"], record["probes_enrolled"]["nm"]) == (16, 14)
    assert record["rank1"]["nm"] == pytest.approx(100 * 13 / 16)
    assert record["rank1_enrolled"]["nm"] == pytest.approx(100 * 13 / 14)
    assert "001/nm-05/090/090.pkl: a damaged pickle" in result.table()


def test_a_row_of_nan_counts_as_wrong_and_is_reported(store):
    def picky(batch):
        images = energy(batch)
        return images.where(images.mean((1, 2), keepdim=True) < 65, torch.nan)

    failed = len(gaittorch.load(store)) - len(gaittorch.extract(store, picky).walks)
    result = gaittorch.evaluate(store, picky, SAME_VIEW)
    assert 0 < failed == len(result.skips)
    assert sum(result.probes.values()) == 96
    assert (result.trials.rank[result.trials.predicted == ""] == NO_RANK).all()


def test_a_copy_of_a_probe_never_answers_for_it(tmp_path):
    lab = write_lab(tmp_path, takes=1)
    for person in "alice", "bob":
        shutil.copytree(lab / person / "walk1", lab / person / "copy")
    with pytest.raises(GaitError, match="identical to a probe"):
        gaittorch.evaluate(lab, "gei-nn", "leave-one-out")


def test_ranks_break_ties_as_argmax_does():
    scores = torch.tensor([[1.0, 3, 3, 0]]).expand(4, 4)
    assert true_ranks(scores, torch.arange(4)).tolist() == [3, 1, 2, 4]


def test_macro_measures_follow_the_papers_equations():
    blank, truth, predicted = np.array([""] * 5), np.array(list("aabbc")), np.array(list("abbbb"))
    trials = Trials(
        blank,
        blank,
        blank,
        blank,
        truth,
        predicted,
        np.ones(5),
        np.ones(5, bool),
        *np.zeros((3, 5)),
    )
    expected = {
        "precision": (1 + 1 / 2) / 3,
        "recall": (1 / 2 + 1) / 3,
        "f_measure": (2 / 3 + 2 / 3) / 3,
    }
    assert trials.macro() == pytest.approx({key: 100 * value for key, value in expected.items()})


def test_the_record_is_complete_and_labelled_synthetic(store, tmp_path):
    result = gaittorch.evaluate(store, "flbp-svm", CROSS_VIEW, settings={"C": "3"})
    result.save(tmp_path / "result.json")
    record = json.loads((tmp_path / "result.json").read_text())
    assert record["probes"] == {"nm": 16, "bg": 16, "cl": 16}
    assert record["settings"]["C"] == 3
    assert record["split"]["subjects"][0]["train"] == ["001", "002", "003", "004"]
    views = record["views"]["cl"]
    assert list(views["090"]["rank1_by_gallery_view"]) == ["072"]
    assert record["rank1"]["cl"] == pytest.approx(np.mean([v["rank1"] for v in views.values()]))
    assert list(record["seconds"]) == ["load", "extract", "fit", "embed", "enroll", "score"]
    assert record["synthetic"]
    assert "SYNTHETIC" in result.table()


def test_a_sweep_equals_separate_runs(store):
    grid = {"regions": [1, "4x2"], "threshold": [0, 5]}
    results = gaittorch.sweep(store, "flbp-paper", SAME_VIEW, grid, views="090")
    settings = {"regions": "4x2", "threshold": 0}
    alone = gaittorch.evaluate(
        store, "flbp-paper", SAME_VIEW, settings=settings, views="090", cache=False
    )
    assert results[2].rank1 == alone.rank1 != results[0].rank1
    assert str(results).splitlines()[3].split()[2:4] == ["regions", "threshold"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "flbp"}, "unknown method 'flbp'"),
        ({"method": 3}, "not a int"),
        ({"method": lambda batch: torch.zeros(3, 2)}, "one row .* for each"),
        ({"protocol": "casia-b"}, "unknown protocol"),
        ({"protocol": "casia-b-cross-view"}, "tests on subjects 075-124, but .* only 001-008"),
        ({"protocol": "casia-c-mixed-speed"}, "enrols the walks fn-"),
        ({"protocol": CROSS_VIEW, "views": "090"}, "has 1 view"),
        ({"settings": {"treshold": 3}}, "Did you mean threshold"),
        ({"settings": {"threshold": "nan"}}, "must be a number"),
        ({"settings": {"cycles": "maybe"}}, "true or false"),
        ({"settings": {"kernel": "sigmoid"}}, "linear, poly, rbf"),
        ({"subjects": "001"}, "at least two people"),
        ({"subjects": "1-3,99"}, "no subject matches '99'"),
        ({"views": "045"}, "The data has: 072, 090"),
        ({"device": "cuda:99"}, "--device cpu"),
        ({"memory": "4"}, "such as 4GB"),
        ({"method": "gei-lda", "memory": "1MB", "device": "cpu"}, "memory budget"),
    ],
)
def test_bad_input_names_the_cause(options, message, store):
    with pytest.raises(GaitError, match=message):
        gaittorch.evaluate(store, **{"method": "flbp-svm"} | options)
