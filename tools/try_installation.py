"""Uses an installed jaxlsrl as a new user would: `python -I tools/try_installation.py [EXTRA]`.

With no extra it runs the README's examples. `make test-wheel` runs it in a clean environment.
"""

import contextlib
import io
import os
import platform
import re
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np

import jaxlsrl as lsrl

README = Path(__file__).parents[1].resolve() / "README.md"


def plain():
    first, *others = re.findall(r"```python\n(.*?)```", README.read_text("utf-8"), re.DOTALL)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(first, {})
    assert float(output.getvalue()) > 2000, f"It balanced for only {output.getvalue()} steps."
    for example in others:
        exec(example, {})


def plot():
    lsrl.plot.learning_curves([1, 2], {"trials": np.eye(2)}).figure.savefig("curves.png")
    assert Path("curves.png").stat().st_size


def gymnasium():
    import gymnasium

    data = lsrl.collect(jax.random.key(0), gymnasium.make("CartPole-v1"), steps=20)
    assert data.obs.shape == (20, 4)


def minari():
    os.environ["MINARI_DATASETS_PATH"] = os.getcwd()
    import minari
    from gymnasium.spaces import Discrete
    from minari.data_collector import EpisodeBuffer

    episode = EpisodeBuffer(
        observations=[0, 1, 2],
        actions=[1, 0],
        rewards=[0.0, 1.0],
        terminations=[False, True],
        truncations=[False, False],
    )
    with contextlib.redirect_stderr(io.StringIO()):  # it warns of each missing piece of metadata
        minari.create_dataset_from_buffers(
            "tiny-v0", [episode], observation_space=Discrete(3), action_space=Discrete(2)
        )
    assert lsrl.from_minari(minari.load_dataset("tiny-v0")).reward.tolist() == [0, 1]


if __name__ == "__main__":
    extra = sys.argv[1] if sys.argv[1:] else "plain"
    assert Path(lsrl.__file__).is_relative_to(sys.prefix), "This is not the installed package."
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        {"plain": plain, "plot": plot, "gymnasium": gymnasium, "minari": minari}[extra]()
    print(
        f"The wheel ({extra}) works on Python {platform.python_version()}, JAX {jax.__version__}."
    )
