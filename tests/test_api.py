"""The API reference is current, and the docstrings and types behind it are complete."""

from tools import api


def test_the_reference_is_current():
    assert api.PAGE.read_text("utf-8") == api.page(), "Run `make api`."


def test_every_public_name_has_a_full_docstring():
    assert api.all_shortfalls() == []


def test_a_thin_docstring_is_noticed():
    def thin(described, forgotten):
        """Does something.

        Args:
            described: a number.
        """

    (complaint,) = api.shortfalls("thin", thin)
    assert complaint.endswith("lacks Returns, an example, `forgotten`")


def test_few_parameters_are_a_bare_any():
    assert api.share_of_bare_any() < 0.05
