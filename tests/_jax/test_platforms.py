"""The path that a GPU takes, and batches that are spread over devices."""

import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxlsrl as lsrl
from jaxlsrl._jax.platforms import sort_by_group
from tests.problems import RAW, dense_data, stack


def in_new_process(program, devices=1):
    """Programs are cached by their arguments, so another path needs a process of its own."""
    settings = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)}
    subprocess.run(
        [sys.executable, "-c", program], cwd=Path(__file__).parents[2], env=settings, check=True
    )


def test_the_gpus_path_gives_the_papers_iterates_on_a_cpu():
    in_new_process("""
import jax, numpy as np
jax.config.update("jax_enable_x64", True)
jax.lax.platform_dependent = lambda *args, cpu, default: default(*args)
import jaxlsrl as lsrl
from jaxlsrl._jax import platforms
platforms._LARGEST_ARRAY, platforms._WORTH_RETILING = 2**14, 0  # as if the logs were large
from tests import reference
from tests.problems import RAW, as_log, dense_data, stack

logs = [dense_data(seed, rows=4000, n=20) for seed in range(3)]
options = {"discount": 0.8, "ridge": 0.1, "max_iterations": 4}
fit = jax.jit(jax.vmap(lambda data: lsrl.lspi(data, RAW, **options)))
for data, iterates in zip(logs, fit(stack(*logs)).history.weights):
    np.testing.assert_allclose(iterates, reference.lspi(as_log(data), 0.8, 4, ridge=0.1), atol=1e-7)
""")


@pytest.mark.parametrize("method", ["sppi", "lam", "lspi"])
def test_a_batch_lowered_for_cuda_has_batched_square_factorisations(method):
    fit = jax.jit(jax.vmap(lambda data: lsrl.fit(data, RAW, method=method, discount=0.9)))
    traced = fit.trace(stack(*[dense_data(0)] * 7))
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    shapes = re.findall(r"@cusolver_getrf_ffi.*?: \(tensor<([\dx]+)xf32>", text)
    sizes = [np.array(shape.split("x"), int) for shape in shapes]
    assert sizes and all(x[0] == 7 and x[-1] == x[-2] for x in sizes), shapes


def tile_counts(rows):
    """How many tiles of each size the rows make, in a fit lowered for CUDA."""
    data = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((rows, *[40] * (x.ndim - 1)), x.dtype), dense_data(0)
    )
    fit = jax.jit(lambda data: lsrl.lspi(data, RAW, discount=0.9))
    text = fit.trace(data).lower(lowering_platforms=("cuda",)).as_text()
    heights = {int(x) for x in re.findall(r"tensor<(\d+)x40xf32>", text)}
    return sorted(round(rows / x) for x in heights if x > 2000)


def test_the_tiles_of_a_fit_lowered_for_cuda_grow_with_the_rows():
    counts = tile_counts(4_000_000)
    assert counts == tile_counts(1_000_000) and 1 < max(counts) <= 12


def test_a_sort_into_many_groups_is_compiled_to_native_loops():
    group = np.random.default_rng(0).integers(700, size=5000, dtype=np.int32)
    program = jax.jit(lambda x: sort_by_group(x, x != 3, 700)).lower(group).compile()
    order, members = program(group)
    np.testing.assert_array_equal(members, np.bincount(group[group != 3], minlength=700))
    expected = np.argsort(group, kind="stable")
    np.testing.assert_array_equal(order[: members.sum()], expected[group[expected] != 3])
    text = program.as_text()  # any other loop is interpreted, at 15 times the cost
    assert text.count(" while(") == text.count('xla_cpu_small_call="true"') > 0


def test_each_device_fits_only_its_share():
    in_new_process(
        """
import jax, numpy as np, jaxlsrl as lsrl
from tests.problems import RAW, dense_data, stack

mesh = jax.make_mesh((2,), ("i",), axis_types=(jax.sharding.AxisType.Auto,))
logs = stack(*map(dense_data, range(4)))

def fit(data):
    return lsrl.fit(data, RAW, method="sppi", discount=0.9).policy.weights

expected = np.stack([fit(dense_data(seed)) for seed in range(4)])
mapped = jax.shard_map(jax.vmap(fit), mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P("i"))
np.testing.assert_allclose(jax.jit(mapped)(logs), expected, atol=1e-4)

sharded = jax.device_put(logs, jax.NamedSharding(mesh, jax.P("i")))
program = jax.jit(jax.vmap(fit)).lower(sharded).compile()
np.testing.assert_allclose(program(sharded), expected, atol=1e-4)
assert "all-gather" not in program.as_text() and "f32[4,120,4]" not in program.as_text()
""",
        devices=2,
    )
