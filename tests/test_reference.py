"""Every public name is documented, and the API reference says what the docstrings do."""

import inspect
import re

import pytest

from docs import reference

NAMES = [pytest.param(value, id=name) for _, name, value in reference.public_names()]


def test_the_reference_is_up_to_date():
    assert reference.PAGE.read_text("utf-8") == reference.page(), "run python -m docs.reference"


@pytest.mark.parametrize("value", NAMES)
def test_a_public_name_has_its_arguments_its_result_and_an_example(value):
    text = inspect.getdoc(value)
    assert "\nExample:\n" in text
    if inspect.isfunction(value):
        assert "\nReturns:\n" in text
        listed = re.findall(r"^    ([\w, ]+):", text, re.MULTILINE)
        assert set(inspect.signature(value).parameters) <= set(", ".join(listed).split(", "))
    else:
        members = reference.members_of(value)
        assert [name for name, member in members if not inspect.getdoc(member)] == []
