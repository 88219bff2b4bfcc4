"""Summaries of rows that are spread over devices and hosts. Only `Moments` cross the network."""

import dataclasses
import functools

import jax
import numpy as np

from jaxlsrl.data import ids
from jaxlsrl.data.rows import raise_cause
from jaxlsrl.data.transitions import Transitions
from jaxlsrl.features.base import FeatureMap, as_feature_map
from jaxlsrl.models.moments import Moments, merge
from jaxlsrl.models.partition import Partition
from jaxlsrl.models.summary import unchecked_summary


def summarize_distributed(
    data: Transitions, features: FeatureMap, *, partition: Partition | None = None
) -> Moments:
    """The moments of every host's rows together, the same on each host.

    Each host calls this after `jax.distributed.initialize`. With one host, it is `summarize` on all
    the local devices.

    Args:
        data: this host's own rows, which are split among its devices. Hosts may hold any number.
        features, partition: as for `summarize`, and the same on each host.

    Returns:
        `Moments`.

    Example:
        >>> env, features = lsrl.envs.paper_chain("lam-4")
        >>> lsrl.summarize_distributed(env.expected_rows(), features).counts.round().tolist()
        [4.0, 4.0]
    """
    features, devices = as_feature_map(features, data.obs), jax.local_devices()
    real = np.flatnonzero(np.asarray(data.weight))
    shards = [rows for rows in np.array_split(real, len(devices)) if len(rows)] or [np.arange(1)]
    parts = []
    for rows, device in zip(shards, devices, strict=False):  # dispatched at once, run side by side
        shard = jax.tree.map(lambda x, rows=rows: np.asarray(x)[rows[0] : rows[-1] + 1], data)
        parts.append(unchecked_summary(*jax.device_put((shard, features, partition), device)))
    local = functools.reduce(merge, jax.device_get(parts))
    # Errors wait until after the exchange, or the other hosts would wait for this one forever.
    total = merge_hosts(jax.device_put(local))
    if not np.isfinite(local.sums).all():
        raise_cause(data, features)
    if not total.valid:
        raise ValueError("There are no rows, or another host has bad ones; see its error.")
    return total


def merge_hosts(moments: Moments) -> Moments:
    """Merges every host's moments, such as those of its stream. All hosts must call it.

    Args:
        moments: this host's own.

    Returns:
        `Moments` of all the hosts' rows, the same on each.

    Example:
        >>> env, features = lsrl.envs.paper_chain("lam-4")
        >>> lsrl.merge_hosts(lsrl.summarize(env.expected_rows(), features)).counts.round().tolist()
        [4.0, 4.0]
    """
    if jax.process_count() == 1:
        return moments
    from jax.experimental.multihost_utils import assert_equal, process_allgather

    assert_equal(_fingerprint(moments), "The hosts' Moments differ in their actions or features.")
    gathered = process_allgather(jax.device_get(moments))
    hosts = (jax.tree.map(lambda x, i=i: x[i], gathered) for i in range(jax.process_count()))
    return functools.reduce(merge, hosts)


def _fingerprint(moments: Moments) -> np.ndarray:
    """Stands for the structure, which is not among the arrays that hosts exchange."""
    return ids.encode(
        repr((dataclasses.astuple(moments.space), [np.shape(x) for x in jax.tree.leaves(moments)]))
    )
