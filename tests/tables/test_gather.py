"""Tables from records that are written here, so that every figure is known."""

import csv
import json
import os
from statistics import fmean

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from recon.cli import gather
from recon.tables.benchmarks import benchmarks
from recon.tables.formats import as_markdown
from recon.tables.jobs import Job
from recon.tables.table import make_tables
from tests.evaluation.command import call

CVT_ON_DTU = "model=cvt data=dtu"


def record(folder, overrides, status="finished", protocol="dtu", cull="mask_hidden", **scores):
    """Write the run.json of a job."""
    typed = overrides.split() if isinstance(overrides, str) else overrides
    model = next((item.removeprefix("model=") for item in typed if item.startswith("model=")), "kernel_field")
    content = {
        "status": status,
        "overrides": typed,
        "config": {"model": {"name": model}, "protocol": {"name": protocol}},
        "metrics": {**scores, "protocol": {"cull": cull}},
        "seconds": {"read": 100, "fit": 2, "mesh": 1},
    }
    path = folder / str(len(list(folder.iterdir()))) / "run.json"
    path.parent.mkdir()
    path.write_text(json.dumps(content))
    return path


def gathered(folder, *options):
    """Our lines of the CSV, by the first word of the metric, the method and the scene."""
    call(gather.main, str(folder), *options)
    with (folder / "table.csv").open(encoding="utf-8") as file:
        lines = [line for line in csv.DictReader(file) if line["origin"] == "ours"]
    return {(line["metric"].split()[0], line["method"], line["scene"]): line for line in lines}


def text(folder, suffix="md"):
    return (folder / f"table.{suffix}").read_text("utf-8")


def test_seeds_give_a_mean_and_a_spread(tmp_path):
    for scene, seed, chamfer in (("scan24", 0, 0.30), ("scan24", 1, 0.34), ("scan37", 0, 0.40), ("scan37", 1, 0.48)):
        record(tmp_path, f"{CVT_ON_DTU} data.scene={scene} seed={seed}", chamfer=chamfer)
    cells = gathered(tmp_path)
    mean = cells["Chamfer", "cvt", "Mean"]
    assert (float(mean["mean"]), float(mean["std"])) == pytest.approx((0.38, 0.06 / 2**0.5))
    assert cells["Seconds", "cvt", "scan24"]["mean"] == "3.0"
    assert "0.320 ± 0.028" in text(tmp_path)
    assert r"CVTSplat & published (CVTSplat table 2) & cull=mask\_hidden & 0.35 & 0.49 & 0.48 \\" in text(
        tmp_path, "tex"
    )


def test_what_is_lacking_is_marked_and_left_out_of_no_mean(tmp_path):
    sweep = [*CVT_ON_DTU.split(), "data.scene=scan24,scan37,scan40,scan55", "seed=0,1", "preset=paper,fine"]
    hydra = {"job": {"name": "train"}, "sweeper": {"_target_": "BasicSweeper"}, "overrides": {"task": sweep}}
    (tmp_path / "multirun.yaml").write_text(yaml.safe_dump({"hydra": hydra}))
    record(tmp_path, f"{CVT_ON_DTU} preset=paper data.scene=scan24 seed=1", chamfer=0.3)
    for seed in range(2):
        record(tmp_path, f"{CVT_ON_DTU} preset=paper data.scene=scan37 seed={seed}", "failed", chamfer=9)
        record(tmp_path, f"{CVT_ON_DTU} preset=paper data.scene=scan40 seed={seed}", "running")
    cells = gathered(tmp_path)
    statuses = [
        cells["Chamfer", "cvt preset=paper", scene]["status"] for scene in ("scan37", "scan40", "scan55", "Mean")
    ]
    assert statuses == ["failed", "unfinished", "missing", "incomplete"]
    assert cells["Chamfer", "cvt preset=fine", "Mean"]["status"] == "missing"
    assert "0.300 (1/2)" in text(tmp_path)


def test_a_scene_is_flagged_against_its_own_paper_at_that_papers_precision(tmp_path):
    for scene, chamfer in (("24", 0.354), ("dtu_scan37", 0.496)):
        record(tmp_path, f"{CVT_ON_DTU} data.scene={scene}", chamfer=chamfer)
        record(tmp_path, f"model=sparse_voxels data=dtu data.scene={scene}", chamfer=chamfer)
    flags = {key[1:]: line["falls_short_of"] for key, line in gathered(tmp_path).items() if line["falls_short_of"]}
    assert flags == {("cvt", "scan37"): "0.49", ("sparse_voxels", "scan24"): "0.32"}
    assert "sparse_voxels is not scored as GeoSVR is, with cull=largest_component" in text(tmp_path)
    assert "cvt is not scored" not in text(tmp_path)
    assert "our mean cannot be compared" in text(tmp_path)


def test_a_mean_is_flagged_only_over_the_papers_scenes(tmp_path):
    *scenes, last = benchmarks()["tnt"].scenes
    overrides = "model=sparse_voxels data=tnt +experiment/geosvr_ladder=3_multi_view data.scene="
    for scene in scenes:
        record(tmp_path, overrides + scene, protocol="tnt", fscore=0.5)
    assert not gathered(tmp_path)["F-score", "sparse_voxels", "Mean"]["falls_short_of"]
    record(tmp_path, overrides + last, protocol="tnt", fscore=0.5)
    assert gathered(tmp_path)["F-score", "sparse_voxels", "Mean"]["falls_short_of"] == "0.538"


def test_shapes_are_averaged_within_each_class_first(tmp_path):
    for scene, chamfer in (("01/a", 0.001), ("01/b", 0.003), ("02/c", 0.006)):
        record(tmp_path, f"data=shapenet data.num_points=1000 data.scene={scene}", protocol="points", chamfer=chamfer)
    assert float(gathered(tmp_path)["Chamfer", "kernel_field", "Mean"]["mean"]) == pytest.approx(4)
    assert "3.95" in text(tmp_path)


def test_the_newer_of_two_runs_in_one_place_counts(tmp_path):
    paths = [record(tmp_path, f"{CVT_ON_DTU} data.scene=scan24", chamfer=chamfer) for chamfer in (0.25, 0.5)]
    os.utime(paths[1], (0, 0))
    assert gathered(tmp_path)["Chamfer", "cvt", "scan24"]["mean"] == "0.25"
    assert "the newest counts: cvt, scan24, seed 0" in text(tmp_path)


@pytest.mark.parametrize("key", ["protocol.tau", "data.root", "reference"])
def test_a_setting_of_a_scene_makes_rows_only_if_it_is_swept(tmp_path, key):
    for scene, value in (("scan24", 1), ("scan37", 2)):
        record(tmp_path, f"{CVT_ON_DTU} data.scene={scene} {key}={value}", chamfer=value)
    assert gathered(tmp_path)["Chamfer", "cvt", "Mean"]["mean"] == "1.5"
    for scene, value in (("scan24", 2), ("scan37", 1)):
        record(tmp_path, f"{CVT_ON_DTU} data.scene={scene} {key}={value}", chamfer=value)
    cells = gathered(tmp_path)
    assert [cells["Chamfer", f"cvt {key}={value}", "Mean"]["mean"] for value in (1, 2)] == ["1.0", "2.0"]
    assert "the newest counts" not in text(tmp_path)


def test_names_stay_text(tmp_path):
    record(tmp_path, [r"data.path='/scans/=1|<b>&_\input{x}%é.ply'"], protocol="points", chamfer=1)
    assert ("Chamfer", "kernel_field", r"'=1|<b>&_\input{x}%é.ply") in gathered(tmp_path)
    assert r"=1\|\<b\>\&\_\\input{x}%é.ply" in text(tmp_path)
    assert r"=1\textbar{}\textless{}b\textgreater{}\&\_\textbackslash{}input\{x\}\%é.ply" in text(tmp_path, "tex")
    assert "We have no published figures for this table" in text(tmp_path)


@given(st.lists(st.tuples(st.text(max_size=6), st.text(max_size=6)), min_size=1, max_size=4))
def test_no_name_breaks_the_markdown_grid(names):
    jobs = [Job({"data.scene": scene, "key": value}, "finished", values={"chamfer": 1}) for scene, value in names]
    lines = [line for line in as_markdown(make_tables(jobs)).split("\n") if line.startswith("|")]
    assert len(lines) == 2 + len({value for _, value in names})
    assert len({line.replace("\\\\", "").replace("\\|", "").count("|") for line in lines}) == 1


def test_mistakes_are_explained(tmp_path):
    with pytest.raises(SystemExit, match="holds no runs"):
        gathered(tmp_path)
    path = record(tmp_path, CVT_ON_DTU, chamfer=1)
    with pytest.raises(SystemExit, match=r"metric chamfre\. Choose from: chamfer, seconds"):
        gathered(tmp_path, "--metrics=chamfre")
    path.write_text("{")
    with pytest.raises(SystemExit, match=r"run\.json is damaged"):
        gathered(tmp_path)


@pytest.mark.parametrize("name", benchmarks())
def test_each_published_mean_agrees_with_its_scenes(name):
    benchmark = benchmarks()[name]
    assert {row.metric for row in benchmark.rows} <= set(benchmark.metrics)
    for row in benchmark.rows:
        if benchmark.scenes and row.figures.keys() >= {*benchmark.scenes, "Mean"}:
            mean = fmean(float(row.figures[scene]) for scene in benchmark.scenes)
            assert mean == pytest.approx(float(row.figures["Mean"]), abs=0.011), row.method
