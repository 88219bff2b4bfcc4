"""The working memory of 100 `plane` fits on an accelerator's path, by the CPU compiler's account."""

from functools import partial

import jax
from common import METHODS, NAMES
from speed import ours, workloads

import jaxlsrl as lsrl

jax.lax.platform_dependent = lambda *args, cpu, default: default(*args)

data, features = ours(workloads.plane(0))
logs = jax.tree.map(lambda x: jax.ShapeDtypeStruct((100, *x.shape), x.dtype), data)
for method in METHODS:
    fits = jax.jit(jax.vmap(partial(lsrl.fit, features=features, method=method, discount=0.9)))
    size = fits.lower(logs).compile().memory_analysis().temp_size_in_bytes
    print(f"{NAMES[method]}: {size / 1e9:.1f} GB")
