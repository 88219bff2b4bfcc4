"""Several devices, and several processes on loopback, against one device."""

import json
import os
import socket
import subprocess
import sys

import numpy as np

PROGRAM = """
import json, sys
import jax
if len(sys.argv) > 1:
    address, rank = sys.argv[1], int(sys.argv[2])
    jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
import jaxlsrl as lsrl

env = lsrl.envs.Pendulum()
data = jax.device_get(lsrl.collect(jax.random.key(0), env, steps=2000))
own = [slice(700), slice(700, None)][rank] if len(sys.argv) > 1 else slice(None)
moments = lsrl.summarize_distributed(jax.tree.map(lambda x: x[own], data), env.features())
def length(key, force):
    return lsrl.evaluate(key, lsrl.envs.Pendulum(force), None, episodes=1).lengths[0]
table = lsrl.sweep(length, 7, {"force": [10.0, 30.0, 50.0]})
q = lsrl.sppi(moments, discount=0.95).policy.q(data.obs[:50])
print(json.dumps([jax.device_count(), q.tolist(), table["result"].tolist()]))
"""


def run(*launches, devices=1):
    settings = {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    environment = {
        name: x for name, x in os.environ.items() if "proxy" not in name.lower()
    } | settings
    command = [sys.executable, "-c", PROGRAM]
    processes = [
        subprocess.Popen([*command, *x], env=environment, stdout=subprocess.PIPE) for x in launches
    ]
    try:
        return [
            json.loads(process.communicate(timeout=200)[0].splitlines()[-1])
            for process in processes
        ]
    finally:
        for process in processes:
            process.kill()


def test_four_devices_and_two_hosts_give_the_single_device_result():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    ((_, expected_q, expected_lengths),) = run([])
    results = run([], devices=4) + run([address, "0"], [address, "1"])
    assert [devices for devices, *_ in results] == [4, 2, 2]
    for _, q, lengths in results:
        np.testing.assert_allclose(q, expected_q, atol=1e-3 * np.abs(expected_q).max())
        assert lengths == expected_lengths
