"""A quick run of the random graphs, and proof that a mismatch would be found and reduced."""

import pytest
import random_programs

import tools


@pytest.mark.parametrize("target", tools.TARGETS)
def test_quick_run(target, tmp_path):
    first = 10 * list(tools.TARGETS).index(target)
    assert not random_programs.search(range(first, first + 10), [target], tmp_path)


def test_table_of_a_constant_code(tmp_path):
    """This seed clamps a product to one code, so that a gather's indices fold."""
    assert not random_programs.search(range(60040, 60041), ["rvv"], tmp_path)


def test_stack_at_the_longest_vector(tmp_path):
    """This seed has a 16x8 layer of 130 channels, whose epilogue is in 64 bits."""
    assert not random_programs.search(range(61100, 61101), ["rvv"], tmp_path)


def test_planted_error_is_found_and_reduced(tmp_path, monkeypatch):
    ops = next(
        ops
        for ops in map(random_programs.generate, range(100))
        if len(ops) > 4 and ops[-1].outputs[0].kind == "qi8" and ops[-1].outputs[0].exact
    )
    ops[-1].outputs[0].samples.flat[0] ^= 1
    monkeypatch.setattr(random_programs, "generate", lambda seed: ops)
    (report,) = random_programs.search(range(1), ["host"], tmp_path)
    assert report.splitlines()[1:] == [
        f"  {ops[-1]}",
        f"  {ops[-1]}: 1 of {ops[-1].outputs[0].samples[0].size} values differ",
    ]
    assert "// RUN: cmp" in (tmp_path / "0-host" / "test.mlir").read_text()
