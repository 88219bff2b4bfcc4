import io
import sys

import pytest
import tqdm.std

from jaxlsrl.progress import progress_bar


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def written(monkeypatch):
    """What a job of 60 steps writes to `stream`, on a clock that moves `pace` seconds a step."""
    monkeypatch.delenv("TQDM_DISABLE", raising=False)

    def run(stream, pace, shown=True):
        now = 0.0
        monkeypatch.setattr(tqdm.std, "time", lambda: now)
        monkeypatch.setattr(sys, "stderr", stream)
        with progress_bar(60, "fit", shown) as bar:
            for step in range(1, 61):
                now = step * pace
                bar.update()
                bar.set_postfix(step=step)
        return stream.getvalue()

    return run


def test_a_log_gets_a_few_whole_lines_from_a_long_job_and_none_from_a_short_one(written):
    lines = written(io.StringIO(), pace=1.0).split("\n")
    assert [line.split(" [")[0] for line in lines] == [f"fit: {n}0/60" for n in "123456"] + [""]
    assert not any("\r" in line for line in lines)
    assert written(io.StringIO(), pace=0.1) == ""


def test_a_terminal_gets_a_bar(written):
    assert "\rfit:  50%" in written(Terminal(), pace=1.0)


@pytest.mark.parametrize("stream", [io.StringIO, Terminal])
def test_progress_can_be_hidden(stream, written, monkeypatch):
    assert written(stream(), pace=1.0, shown=False) == ""
    monkeypatch.setenv("TQDM_DISABLE", "1")
    assert written(stream(), pace=1.0) == ""
