"""Files from earlier releases must open. If a rename fails here, teach ``load`` the old name and keep the file."""

import json

import pytest

import calibrant as cb
from calibrant.io.archive import FAMILIES
from calibrant.loading import allowed_classes
from tests.saved.make import FOLDER, MAKERS, PARTS, facts, parts


@pytest.mark.parametrize("name", MAKERS)
def test_a_committed_file_holds_what_was_saved(name):
    result, expected = cb.load(FOLDER / f"{name}.nc"), json.loads((FOLDER / f"{name}.json").read_text())
    assert {"class": type(result).__name__, "facts": facts(result)} == expected
    assert json.loads(result.to_json())["verdict"] == result.verdict


def test_every_kind_of_result_that_can_be_saved_has_a_file():
    savable = {cls for family in FAMILIES for cls in allowed_classes(family).values() if hasattr(cls, "save")}
    covered = {json.loads(path.read_text())["class"] for path in FOLDER.glob("*.json")}
    assert {cls.__name__ for cls in savable} == covered


def test_no_part_of_a_model_has_lost_its_stored_name():
    assert not set(PARTS.read_text().split()) - parts()
