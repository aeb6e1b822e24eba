"""Our scores beside those of the official tools."""

import json

import numpy as np
import pytest

from tests.evaluation.command import evaluate

CASES = {
    "points": [f"{shape}_{mode}" for shape in ("table01", "lamp01") for mode in ("mesh", "pcd")],
    "dtu": [f"scan{scan}_{mode}" for scan in (24, 105) for mode in ("mesh", "pcd", "mask24", "mask12_lcc")],
    "tnt": [f"{scene}_{mode}" for scene in ("Barn", "Ignatius") for mode in ("vertices", "centroids")],
}
OUR_NAMES = {"chamfer_l1": "chamfer", "overall": "chamfer"}


@pytest.mark.parametrize(("protocol", "name"), [(protocol, name) for protocol in CASES for name in CASES[protocol]])
def test_matches_the_official_tool(shared_data, tmp_path, protocol, name):
    folder = shared_data / "golden" / protocol
    expected = json.loads((folder / "expected.json").read_text())
    cases = {case["name"]: case for case in expected["cases"] + expected["extra_cases"]}
    assert sorted(cases) == sorted(CASES[protocol])
    case = cases[name]
    options = {key: value for key, value in case["options"].items() if key != "cull_dir"}
    metrics = evaluate(
        tmp_path,
        f"protocol={protocol}",
        f"mesh={folder / case['mesh']}",
        f"data.root={folder / case['data_root']}",
        f"data.scene={case.get('scene') or 'scan' + str(case['scan'])}",
        "protocol.figures=false",
        *(f"protocol.{key}={value}" for key, value in options.items()),
        *([f"trajectory={folder / case['trajectory']}"] if "trajectory" in case else []),
    )
    for key, value in case["values"].items():
        assert metrics[OUR_NAMES.get(key, key)] == pytest.approx(value, abs=case["tolerance"][key]), key
    for key in case["info"].keys() & {"icp_iterations", "coarse_transform", "final_transform"}:
        np.testing.assert_allclose(metrics["protocol"][key], case["info"][key], atol=1e-6)
    assert options.items() <= metrics["protocol"].items()
    assert metrics["warnings"] == []
