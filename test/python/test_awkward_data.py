"""A short run of `awkward_data.py`: each kind of model with each arrangement of samples."""

import pytest
from awkward_data import ARRANGEMENTS, BUILDERS, run_trial

# A few trials in a hundred miss, as docs/accuracy.md counts.
KNOWN_MISSES = {6: "24 held-out samples of a confident classifier look 3.3 dB too good"}
SEEDS = [
    pytest.param(
        seed,
        marks=pytest.mark.xfail(
            seed in KNOWN_MISSES, reason=KNOWN_MISSES.get(seed, ""), strict=True
        ),
    )
    for seed in range(len(BUILDERS) * len(ARRANGEMENTS))
]


@pytest.mark.parametrize("seed", SEEDS)
def test_default_holds_on_fresh_samples(seed, tmp_path):
    trial = run_trial(seed, tmp_path)
    assert not trial.faults, str(trial)
