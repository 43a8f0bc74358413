import json

import pytest

from calibrant.report.json import render_json


def test_json_is_strict_and_whole(document, markup):
    content = json.loads(render_json(document), parse_constant=pytest.fail)
    assert content["verdict"] == "fail"
    assert (content["findings"][0]["value"], content["findings"][0]["limit"]) == (None, 1.01)
    assert len(content["tables"]["wide"]) == 600
    assert content["tables"]["odd"][0] == {markup: markup, "p": 0.5, "ok": True}
    assert content["tables"]["odd"][2]["p"] is None
    assert content["settings"] == {"seed": 7, markup: [0.1, markup]}
