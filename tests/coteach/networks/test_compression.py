from unittest import mock

import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from coteach.networks import compression
from coteach.networks.compression import (
    NestedDropout,
    best_kept_features,
    build_mask,
    correct_by_kept_features,
)
from tests.support import member_spec


def test_nested_dropout_draws_one_prefix_a_batch_with_the_papers_probabilities():
    torch.manual_seed(0)
    mask = NestedDropout(6, sigma=2)
    outputs = torch.stack([mask(torch.ones(2, 6)) for _ in range(8000)])
    counts = outputs[:, 0].sum(1).long()
    assert torch.equal(outputs, (torch.arange(6) < counts[:, None, None]).float().expand(-1, 2, -1))
    # exp(−k²/8) for k = 1..6, normalised. k = 0 is never drawn.
    expected = torch.tensor([0, 0.4404, 0.3027, 0.1620, 0.0675, 0.0219, 0.0055])
    assert_close(counts.bincount(minlength=7) / 8000, expected, atol=0.015, rtol=0)


def test_a_tiny_sigma_still_keeps_one_feature():
    assert NestedDropout(4, sigma=1e-3)(torch.ones(1, 4)).tolist() == [[1, 0, 0, 0]]


def test_evaluation_keeps_k_star_which_is_stored_with_the_weights():
    trained, loaded = NestedDropout(4, sigma=1), NestedDropout(4, sigma=1).eval()
    trained.kept.fill_(3)
    loaded.load_state_dict(trained.state_dict())
    assert loaded(torch.full((1, 4), 5.0)).tolist() == [[5, 5, 5, 0]]


def test_dropout_rescales_in_training_and_is_off_in_evaluation():
    torch.manual_seed(0)
    mask, features = build_mask(member_spec(compression="dropout", p=0.75), 4000), torch.ones(1, 4000)
    masked = mask(features)
    assert masked.unique().tolist() == [0, 4] and 0.72 < (masked == 0).float().mean() < 0.78
    assert torch.equal(mask.eval()(features), features)


@given(st.integers(0, 2**31), st.integers(1, 30), st.integers(1, 9), st.sampled_from([1, 100, 10_000]))
def test_one_pass_agrees_with_trying_each_k(seed, images, features, chunk):
    torch.manual_seed(seed)
    head = torch.nn.Linear(features, 3).double()
    x, labels = torch.randn(images, features).double(), torch.randint(3, (images,))
    expected = [
        int((head(x * (torch.arange(features) < k)).argmax(1) == labels).sum())
        for k in range(1, features + 1)
    ]
    with mock.patch.object(compression, "LOGITS_PER_CHUNK", chunk):
        assert correct_by_kept_features(x, head, labels).tolist() == expected
        assert best_kept_features(x, head, labels) == expected.index(max(expected)) + 1
