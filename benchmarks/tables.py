"""Reading a table of 30 mixed columns, and serving one of its rows.

Usage: tables.py ROWS [pandas|polars|pyarrow]

The table has 14 numbers (4 with blanks), 2 counts, a date, a Unix time, 5 flags, 6 small categories
and one of 5,000 levels. Its episodes have up to 10 rows. Memory is that of the whole process, with
JAX and the table in it.
"""

import resource
import sys
import time

import numpy as np
import pyarrow as pa
from common import seconds

import jaxlsrl as lsrl

rows, library, rng = int(float(sys.argv[1])), [*sys.argv, "pandas"][2], np.random.default_rng(0)


def category(name, levels):
    return pa.array([f"{name} {i}" for i in range(levels)]).take(rng.integers(levels, size=rows))


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


table = {
    f"number_{i}": pa.array(rng.lognormal(size=rows), mask=rng.random(rows) < 0.15 * (i < 4))
    for i in range(14)
}
table |= {f"count_{i}": rng.poisson(5, rows) for i in range(2)}
table |= {
    "joined": np.datetime64("2020-01-01", "us") + rng.integers(1000, size=rows).astype("m8[D]")
}
table |= {"seen": 1_700_000_000 + rng.integers(10**7, size=rows)}
table |= {f"flag_{i}": rng.random(rows) < 0.3 for i in range(5)}
table |= {f"category_{n}": category("level", n) for n in (2, 3, 4, 5, 8, 10, 5000)}
columns = list(table)
table |= {
    "offer": category("offer", 4),
    "profit": rng.normal(size=rows),
    "left": rng.random(rows) < 0.05,
}
table = pa.table(table | {"customer": np.arange(rows) // 10, "month": np.arange(rows) % 10})
one = table.slice(0, 1).to_pylist()[0]
if library == "pandas":
    table = table.to_pandas(split_blocks=True, self_destruct=True)
elif library == "polars":
    import polars

    table = polars.from_arrow(table)
pa.default_memory_pool().release_unused()

before, start = peak(), time.process_time()
names = {
    "action": "offer",
    "reward": "profit",
    "terminal": "left",
    "episode": "customer",
    "time": "month",
}
wall, data = seconds(lambda: lsrl.from_table(table, obs=columns, **names))
print(f"{library}: {data}")
print(
    f"read in {wall:.1f} s ({time.process_time() - start:.1f} CPU s); peak {peak():.2f} GB, from {before:.2f} GB before"
)

features = lsrl.features.compose(
    lsrl.features.standardize(data.obs[:5000]),
    lsrl.features.rbf(rng.normal(size=(256, *data.obs.shape[1:])), 8.0),
)
policy = lsrl.lspi(data[:5000], features, discount=0.9, ridge=1.0).policy
times = [seconds(lambda: policy.label(one))[0] for _ in range(1000)]
print(f"policy.label(dict) with 257 features: median {1e3 * np.median(times):.2f} ms")
