"""ONNX's node cases pass, but for those in expected_failures.toml."""

import pytest

import opreg
from support.node_cases import EXPECTED_FAILURES, load_cases, run_case
from support.paths import ROOT

SHARDS = 8


def failures(shard, form, skipped=()):
    found = {}
    for name in sorted(load_cases().keys() - EXPECTED_FAILURES.keys())[shard::SHARDS]:
        try:
            if not name.startswith(skipped):
                run_case(load_cases()[name], form)
        except (AssertionError, opreg.OpregError) as error:
            found[name] = str(error)
    return found


@pytest.mark.parametrize("shard", range(SHARDS))
def test_no_pass_is_lost(shard):
    assert failures(shard, "declared") == {}


@pytest.mark.full
@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.parametrize("form", ["symbolic", "constant"])
def test_with_inputs_declared_otherwise(form, shard):
    # ONNX writes this operator's function body only for weights of a fixed shape.
    assert failures(shard, form, ("test_causal_conv_with_state",) if form == "symbolic" else ()) == {}


@pytest.mark.parametrize("name", ["instancenorm_example", "layer_normalization_4d_axis1", "softmax_axis_1", "loop11"])
def test_with_inputs_of_unknown_rank(name):
    run_case(load_cases()[f"test_{name}"], "unranked")


# A random case can match by chance.
@pytest.mark.parametrize("name", [name for name in EXPECTED_FAILURES if "bernoulli" not in name])
def test_expected_failure(name):
    with pytest.raises(opreg.UnsupportedError if EXPECTED_FAILURES[name]["refused"] else AssertionError):
        run_case(load_cases()[name])


def test_the_manual_gives_the_score():
    total = len(load_cases())
    assert f"{total - len(EXPECTED_FAILURES):,} of {total:,}" in (ROOT / "docs" / "onnx.md").read_text()
