"""A model's embeddings, and the two rules by which ``fused`` matches them."""

import numpy as np
import pytest

import gaittorch
from gaittorch import GaitError


@pytest.mark.parametrize("match", ["mean", "nearest"])
def test_scores_are_the_cosines_of_the_embeddings_that_extract_writes(match, store, tmp_path):
    settings = {"match": match, "descriptors": "flow"}
    model = gaittorch.train(store, settings=settings, subjects="1-5", views="090")
    test = gaittorch.load(store, subjects="6-8", views="090")
    gaittorch.evaluate(test, model=model, protocol="casia-b-same-view", scores=tmp_path / "s.npz")
    written = np.load(tmp_path / "s.npz")

    embedded = gaittorch.extract(test, model=model)
    vectors = dict(zip((w.id for w in embedded.walks), embedded.values.cpu().numpy(), strict=True))
    gallery = [w for w in embedded.walks if w.condition == "nm" and w.take <= "04"]
    probes = np.stack([vectors[probe] for probe in written["probe"]])
    for person, scores in zip(written["people"], written["scores"].T, strict=True):
        own = np.stack([vectors[walk.id] for walk in gallery if walk.subject == person])
        if match == "mean":
            own = own.sum(0, keepdims=True) / np.linalg.norm(own.sum(0))
        np.testing.assert_allclose(scores, (probes @ own.T).max(1), atol=1e-4)


def test_extract_takes_a_model_or_a_method_but_not_both(store):
    model = gaittorch.train(store, "gei-lda", subjects="1-3")
    with pytest.raises(GaitError, match="Give only the model"):
        gaittorch.extract(store, "gei-nn", model=model)
