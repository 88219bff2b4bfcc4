import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxlsrl as lsrl


def trial(key, scale, kind):
    draw = scale * getattr(jax.random, kind)(key, (2,))
    return {"first": draw[0], "both": draw}


@pytest.mark.parametrize("chunk", [None, 1, 4])
def test_rows_are_labelled_and_independent_of_the_chunks(chunk):
    grid = {"scale": [1.0, 2.0, 3.0], "kind": ["normal", "uniform"]}
    frame = pd.DataFrame(lsrl.sweep(trial, [5, 7, 11], grid, chunk=chunk))
    assert list(frame) == ["scale", "kind", "seed", "both", "first"]
    assert len(frame) == len(frame.groupby(["scale", "kind", "seed"])) == 18
    for row in frame.itertuples():
        expected = trial(jax.random.key(row.seed), row.scale, row.kind)
        np.testing.assert_allclose(
            [row.first, *row.both], [expected["first"], *expected["both"]], rtol=1e-6
        )


def test_chunks_shrink_to_the_memory_budget():
    sizes = []

    def large(key):
        first = jnp.sort(jax.random.normal(key, (20_000,)))[0]
        result = jax.ShapeDtypeStruct((), first.dtype)
        return jax.pure_callback(
            lambda x: sizes.append(x.size) or x, result, first, vmap_method="expand_dims"
        )

    assert len(lsrl.sweep(large, 40, memory=2e6)["result"]) == 40
    assert max(sizes) * 80_000 < 2e6
    with pytest.raises(ValueError, match="One trial takes"):
        lsrl.sweep(large, 1, memory=1e3)


def test_a_second_sweep_compiles_nothing_but_sees_changed_globals(compilations):
    settings = {"scale": 1.0, "offsets": jnp.ones(2)}

    def changing(key):
        draw = jax.lax.scan(
            lambda x, _: (settings["scale"] * x, None), jax.random.uniform(key), length=1
        )
        return (draw[0] + settings["offsets"]).sum()

    first = lsrl.sweep(changing, 4)["result"]
    settings["offsets"] = jnp.zeros(2)
    compilations.clear()
    np.testing.assert_allclose(lsrl.sweep(changing, 4)["result"], first - 2, atol=1e-6)
    assert not compilations
    settings["scale"] = 0.0
    assert not lsrl.sweep(changing, 4)["result"].any()


def test_a_trial_that_fits_only_once_runs_in_one_lane():
    def large(key):
        return jnp.sort(jax.random.normal(key, (100_000,)))

    one = jax.jit(jax.vmap(large)).lower(jax.random.split(jax.random.key(0), 1)).compile()
    usage = one.memory_analysis()
    memory = 1.5 * (usage.temp_size_in_bytes + usage.output_size_in_bytes)
    assert len(lsrl.sweep(large, 3, memory=memory)["result"]) == 3


def test_a_compiler_that_gives_no_account_of_memory(monkeypatch):
    monkeypatch.setattr(jax.stages.Compiled, "memory_analysis", lambda self: None)
    assert lsrl.sweep(lambda key, x: x, 1, {"x": [1.0, 2.0]})["result"].tolist() == [1, 2]


def test_a_large_integer_does_not_wrap():
    with pytest.raises(ValueError, match="int32 cannot hold"):
        lsrl.sweep(lambda key, n: n, 1, {"n": [3 * 10**9]})


def test_worker_threads_keep_the_callers_precision(x64):
    table = lsrl.sweep(lambda key, x: x + 1e-12, 2, {"x": [0.1, 0.2]}, chunk=1, progress=False)
    np.testing.assert_array_equal(table["result"], table["x"] + 1e-12)
