import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics

import gaittorch
from gaittorch import GaitError
from gaittorch.evaluation import PROTOCOLS
from tests.evaluation.test_evaluation import SAME_VIEW, energy


@pytest.fixture
def coats(store, tmp_path):
    """The trials of the coat probes at one view, their scores, and which of those are genuine."""
    result = gaittorch.evaluate(store, "gei-nn", SAME_VIEW, views="090", scores=tmp_path / "s.npz")
    saved = np.load(tmp_path / "s.npz")
    rows = saved["probe_set"] == "cl"
    return result.sets["cl"], saved["scores"][rows], saved["subject"][rows, None] == saved["people"]


def test_cmc_map_and_roc_match_scikit_learn(coats):
    trials, scores, genuine = coats
    expected = [
        100 * metrics.top_k_accuracy_score(genuine.argmax(1), scores, k=k) for k in (1, 2, 3)
    ]
    assert trials.cmc(3) == pytest.approx(expected)
    assert expected[0] < 100
    precision = metrics.label_ranking_average_precision_score(genuine, scores)
    assert trials.mean_average_precision() == pytest.approx(100 * precision)
    assert metrics.auc(*trials.roc()) == pytest.approx(
        metrics.roc_auc_score(genuine.ravel(), scores.ravel())
    )
    errors = [
        max(np.mean(scores[genuine] < t), np.mean(scores[~genuine] >= t)) for t in scores.ravel()
    ]
    assert trials.equal_error_rate() == pytest.approx(100 * min(errors), abs=1)


def test_the_interval_is_over_people_and_not_probes(coats):
    trials = coats[0][np.arange(16).repeat(100)]
    person = np.arange(1600) // 16
    trials = replace(trials, probe=np.arange(1600).astype(str))
    half_fail = replace(trials, subject=person.astype(str), rank=1 + person % 2)
    assert half_fail.interval() == pytest.approx([40.2, 59.8], abs=1.5)


def test_the_open_set_rate_needs_the_right_name_above_the_strangers(coats):
    trials = coats[0][np.zeros(24, int)]
    best, rank = np.r_[np.arange(20), 18.5, 17.5, 30, 30], np.r_[np.full(20, 99), 1, 1, 1, 2]
    assert replace(trials, best=best, rank=rank, enrolled=rank < 99).open_set_rate(0.05) == 50
    assert trials.open_set_rate() is None


def test_an_open_set_protocol_enrols_every_second_person(store):
    record = gaittorch.evaluate(
        store, "gei-nn", replace(PROTOCOLS[SAME_VIEW], open_set=True)
    ).to_dict()
    assert (record["probes"]["nm"], record["probes_enrolled"]["nm"], record["rank1"]["nm"]) == (
        32,
        16,
        50,
    )


def test_embeddings_from_elsewhere_score_as_their_function_does(store, tmp_path):
    features, file = gaittorch.extract(store, energy), tmp_path / "theirs.npz"
    features.save(file)
    expected = gaittorch.evaluate(store, energy, SAME_VIEW).rank1
    assert gaittorch.evaluate(store, protocol=SAME_VIEW, embeddings=file).rank1 == expected

    ours = dict(np.load(file))
    labels = {"subject": ours["subject"].astype(int), "view": ours["view"].astype(int)}
    labels["condition"] = np.array([walk.walk.upper() for walk in features.walks])
    np.savez(file, embeddings=ours["features"][:0:-1], **{k: v[:0:-1] for k, v in labels.items()})
    result = gaittorch.evaluate(store, protocol=SAME_VIEW, embeddings=file)
    assert result.rank1["nm"] == expected["nm"]
    assert [skip.path for skip in result.skips] == ["001/bg-01/072/072.pkl"]

    np.savez(file, features=ours["features"], subject=ours["subject"])
    with pytest.raises(GaitError, match="two rows for 001"):
        gaittorch.evaluate(store, embeddings=file)
    np.savez(file, features=np.array([{}]))
    with pytest.raises(GaitError, match="numbers and text"):
        gaittorch.evaluate(store, embeddings=file)


def test_several_methods_share_one_table(store, tmp_path):
    results = gaittorch.compare(store, ["gei-nn", "gei-lda"], SAME_VIEW)
    results.save(tmp_path / "all.json")
    assert [r["method"] for r in json.loads((tmp_path / "all.json").read_text())] == [
        "gei-nn",
        "gei-lda",
    ]
    assert [line.split()[0] for line in str(results).splitlines()[-2:]] == ["gei-nn", "gei-lda"]
