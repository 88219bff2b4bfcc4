"""The forms that a policy can take, and the comparison of several."""

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import jaxlsrl as lsrl

PAID = {"call": (-1, 9), "mail": (2, 3), "none": (0, 5)}  # on the free plan, and on the pro plan
LOG = pd.DataFrame(
    [(plan, offer, PAID[offer][i]) for offer in PAID for i, plan in enumerate(["free", "pro"])]
    * 40,
    columns=["plan", "offer", "paid"],
)


def read(table, action="offer", **options):
    names = {"obs": ["plan"], "action": action, "reward": "paid", "terminal": True}
    return lsrl.from_table(table, **names, **options)


DATA = read(LOG, actions=["none", "mail", "call"])


def best(table):
    return np.where(table.plan == "pro", "call", "mail")


def value(policy, data=DATA):
    return float(lsrl.estimate_value(policy, data, discount=0.9).value)


@pytest.mark.parametrize(
    ("policy", "exact"),
    [
        (best, 5.5),
        (lambda table: table.plan.map({"pro": "call", "free": "none"}), 4.5),
        (lambda table: "mail", 2.5),
        (lambda table: np.tile([0.5, 0, 0.5], (len(table), 1)), 3.25),
        (lambda table: pd.DataFrame({"call": 0.25, "mail": 0.75}, table.index), 2.875),
    ],
)
def test_functions_of_a_data_frame(policy, exact):
    assert value(policy) == pytest.approx(exact, rel=1e-5)


def test_a_scikit_learn_model():
    table = LOG.assign(plan=1.0 * (LOG.plan == "pro"))
    model = DecisionTreeClassifier().fit(table[["plan"]], best(LOG))
    data = read(table, actions=["none", "mail", "call"])
    for policy in (model, model.predict, model.predict_proba):
        assert value(policy, data) == pytest.approx(5.5, rel=1e-5)


def test_actions_of_several_columns():
    data = read(LOG.assign(urgent=LOG.offer == "call"), ["offer", "urgent"])
    assert value(lambda table: [("call", True)] * len(table), data) == pytest.approx(4, rel=1e-5)


def test_a_policy_from_a_table_that_was_read_apart():
    policy = lsrl.lspi(DATA, lsrl.features.tabular(DATA), discount=0.9).policy
    assert value(policy, read(LOG)) == pytest.approx(5.5, rel=1e-5)
    pros = read(LOG[(LOG.plan == "pro") & (LOG.offer != "mail")])
    assert value(policy, pros) == pytest.approx(9, rel=1e-5)
    no_calls = lsrl.estimate_value(policy, read(LOG[LOG.offer != "call"]), discount=0.9)
    assert no_calls.coverage == pytest.approx(0.5, abs=1e-5) and no_calls.low < 5.5 < no_calls.high


def test_probabilities_are_confined_to_the_legal_actions():
    rows = LOG[(LOG.plan == "pro") | (LOG.offer != "call")]
    masks = rows.assign(a=rows.plan == "pro", b=True, c=True)
    data = read(masks, legal=["a", "b", "c"], next_legal=["a", "b", "c"])
    halves = np.array([0.5, 0.5, 0])
    assert value(lambda x: np.tile(halves, (len(x), 1)), data) == pytest.approx(4.4, rel=1e-5)
    with pytest.raises(ValueError, match="not legal"):
        value(lambda table: "call", data)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (lambda table: np.zeros(len(table), int), "are not the log's"),
        (lambda table: ["call"], "for each of the"),
        (lambda table: np.ones((len(table), 3)), "must sum to 1"),
        (lambda table: table.plan.map({"pro": "call"}), "blank"),
    ],
)
def test_bad_results_of_a_function_are_named(policy, message):
    with pytest.raises(ValueError, match=message):
        value(policy)


def test_several_policies_make_a_table_and_a_plot():
    found = lsrl.estimate_value({"best": best, "idle": lambda x: "none"}, DATA, discount=0.9)
    table = pd.DataFrame(found.table())
    assert table.gain.tolist() == pytest.approx([2.5, -0.5], rel=1e-4)
    assert table.verdict.tolist() == ["better than the log", "worse than the log"]
    assert repr(found).splitlines()[1].startswith("best    better than the log  +2.5 in [")
    dots = [line for line in found.plot().lines if line.get_marker() == "o"]
    assert [x.get_xdata()[0] for x in dots] == pytest.approx([2.5, -0.5], rel=1e-4)
