import json
import signal
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import jaxlsrl as lsrl
from jaxlsrl import features
from tests.problems import RAW, dense_data

FIXTURES = Path(__file__).parent / "fixtures"
OBS = np.random.default_rng(0).normal(size=(50, 4))


@pytest.fixture(scope="module")
def policy():
    data = dense_data(0).replace(labels=("wait", 2.5, (1, "x")))
    return lsrl.lspi(data, RAW, discount=0.9, epsilon=0.1).policy


def test_a_fresh_process_gets_identical_values(policy, tmp_path):
    lsrl.save(tmp_path / "policy", policy)
    program = f"import jaxlsrl; print(jaxlsrl.load('policy').action({OBS.tolist()}).tolist())"
    output = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, check=True
    )
    assert json.loads(output.stdout) == policy.action(OBS).tolist()
    loaded = lsrl.load(tmp_path / "policy")
    np.testing.assert_array_equal(loaded.q(OBS), policy.q(OBS))
    np.testing.assert_array_equal(loaded.probabilities(OBS), policy.probabilities(OBS))
    assert loaded.label(OBS).tolist() == policy.label(OBS).tolist()


@pytest.mark.parametrize("x64", [False, True])
def test_files_of_format_1_open_in_either_precision(x64):
    expected = json.loads((FIXTURES / "format_1.json").read_text())
    with jax.enable_x64(x64):
        policy, ids, moments = (
            lsrl.load(FIXTURES / f"format_1_{x}.npz") for x in ("policy", "ids", "moments")
        )
        np.testing.assert_allclose(policy.q(expected["obs"]), expected["q"], atol=1e-4)
        np.testing.assert_allclose(
            policy.probabilities(expected["obs"]), expected["probabilities"], atol=1e-4
        )
        assert ids.label(["north", "south"]).tolist() == ["stay", "go"]
        np.testing.assert_allclose(lsrl.joint_gaussian(moments).mean, expected["mean"], atol=1e-5)
        assert moments.partition.size == 3


@pytest.mark.parametrize("x64", [False, True])
def test_an_automatic_policy_of_format_2_opens_in_either_precision(x64):
    expected = json.loads((FIXTURES / "format_2.json").read_text())
    with jax.enable_x64(x64):
        policy = lsrl.load(FIXTURES / "format_2_automatic.npz")
        np.testing.assert_allclose(policy.q(expected["obs"]), expected["q"], atol=1e-2)
        assert policy.label(expected["obs"]).tolist() == expected["labels"]


def scaled(scale, obs):
    return scale * jnp.tanh(obs)


def test_a_users_function_is_passed_again_and_gets_its_saved_numbers(tmp_path):
    def own(scale):
        return features.concatenate(Partial(scaled, jnp.full(4, scale)), features.polynomial(0))

    policy = lsrl.linear_policy(own(2.0), OBS[:10].reshape(8, 5), (4,))
    lsrl.save(tmp_path / "own", policy)
    np.testing.assert_array_equal(lsrl.load(tmp_path / "own", own(0.0)).q(OBS), policy.q(OBS))
    with pytest.raises(ValueError, match="Pass it as `features`"):
        lsrl.load(tmp_path / "own")
    with pytest.raises(ValueError, match="not the saved map"):
        lsrl.load(tmp_path / "own", jnp.tanh)


def test_moments_of_a_users_map_merge_after_loading(tmp_path):
    own = features.concatenate(Partial(scaled, np.full(4, 0.5)), features.polynomial(0))
    moments = lsrl.summarize(dense_data(0), own)
    lsrl.save(tmp_path / "own", moments)
    merged = lsrl.merge(lsrl.load(tmp_path / "own", own), moments)
    np.testing.assert_allclose(merged.counts, 2 * moments.counts, rtol=1e-6)


def test_streams_and_models_carry_on_after_loading(tmp_path):
    def reloaded(x):
        lsrl.save(tmp_path / "file", x)
        return lsrl.load(tmp_path / "file")

    stream = lsrl.summarize_stream([dense_data(0)], RAW, support=16)
    updated, expected = (x.update(dense_data(1)) for x in (reloaded(stream), stream))
    np.testing.assert_array_equal(updated.moments.sums, expected.moments.sums)
    np.testing.assert_array_equal(updated.support.obs, expected.support.obs)
    for model in (lsrl.linear_action_model(stream.moments), lsrl.gaussian_model(stream.moments)):
        np.testing.assert_array_equal(reloaded(model).F, model.F)


def test_half_precision_numbers_are_restored(tmp_path):
    def own(scale):
        return Partial(scaled, jnp.full(4, scale, jnp.bfloat16))

    lsrl.save(tmp_path / "own", own(3.0))
    assert lsrl.load(tmp_path / "own", own(0.0)).args[0].tolist() == [3] * 4


def test_damaged_foreign_and_newer_files(policy, tmp_path):
    lsrl.save(path := tmp_path / "file.npz", policy)
    whole = path.read_bytes()
    weights = whole.index(np.asarray(policy.weights).tobytes())
    flipped = whole[:weights] + bytes([whole[weights] ^ 1]) + whole[weights + 1 :]
    np.savez(path, weights=np.array([print], object))
    for content in (
        path.read_bytes(),
        b"",
        b"a,b\n",
        whole[:-1],
        whole[: len(whole) // 2],
        flipped,
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a jaxlsrl file, or it is truncated"):
            lsrl.load(path)
    np.savez(path, manifest=json.dumps({"format": "jaxlsrl", "version": 3}))
    with pytest.raises(ValueError, match=r"version 3.*Upgrade"):
        lsrl.load(path)


def test_a_killed_save_leaves_the_old_file(policy, tmp_path):
    lsrl.save(path := tmp_path / "policy", policy)
    before = path.read_bytes()
    program = """
import os, signal, jaxlsrl, numpy
def die(file, **arrays):
    file.write(b"PK"), file.flush(), os.kill(os.getpid(), signal.SIGKILL)
policy = jaxlsrl.load("policy")
numpy.savez = die
jaxlsrl.save("policy", policy)
"""
    assert (
        subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == -signal.SIGKILL
    )
    assert path.read_bytes() == before
