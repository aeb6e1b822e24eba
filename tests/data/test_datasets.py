import pytest
from hydra import compose, initialize_config_dir

from recon.cli.app import build
from recon.cli.resolvers import register_resolvers
from recon.config_folder import CONFIG_DIR
from recon.errors import ReconError


def configure(dataset, root, scene):
    register_resolvers()
    with initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
        return compose("eval", [f"data={dataset}", f"data.root='{root}'", f"data.scene={scene}"])


@pytest.mark.parametrize(
    ("dataset", "scene", "path", "reference"),
    [
        ("shapenet", "02691156/1e5", "02691156/1e5/pointcloud.npz", "02691156/1e5/pointcloud.npz"),
        ("stanford", "bunny", "bunny/data/bun.conf", "bunny/reconstruction/bun_zipper.ply"),
        ("stanford", "bunny", "bun.conf", "bun_zipper.ply"),
        ("stanford", "dragon", "dragon_stand/dragonStandRight.conf", "dragon_recon/dragon_vrip.ply"),
        ("stanford", "lucy", "meshes/lucy.ply", "meshes/lucy.ply"),
        ("srb", "dc", "scans/dc.ply", "ground_truth/dc.xyz"),
        ("srb", "anchor", "srb/sparse/anchor.ply", "srb/reference/anchor.ply"),
        ("srb", "sparse/anchor", "sparse/anchor.ply", "reference/anchor.ply"),
        ("srb", "gargoyle", "gargoyle.ply", None),
        ("dtu", "scan24", "scan24", None),
        ("dtu", "24", "Rectified/scan24", None),
        ("dtu", "024", "dtu_scan24", None),
        ("tnt", "Barn", "Barn", None),
        ("blendedmvs", "00010045", "00010045", None),
        ("blendedmvs", "5831", "5831", None),
    ],
)
def test_root_and_scene_set_the_path_the_reference_and_the_protocol(tmp_path, dataset, scene, path, reference):
    root = tmp_path / "data [2]"
    for name in filter(None, (path, reference)):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    cfg = configure(dataset, root, scene)
    source = build(cfg, "data")
    assert (source.path, source.scene) == (root / path, scene)
    assert cfg.reference == (reference and str(root / reference))
    assert cfg.protocol.name == (dataset if dataset in ("dtu", "tnt", "blendedmvs") else "points")


def test_unknown_scene(tmp_path):
    with pytest.raises(ReconError, match="no scene anchor in"):
        build(configure("srb", tmp_path, "anchor"), "data")


@pytest.mark.parametrize(
    ("dataset", "scene", "num_points", "reference"),
    [
        ("srb", "anchor", 3000, "srb/reference/anchor.ply"),
        ("srb", "gargoyle", 95_435, None),
        ("srb", "lord_quas", 57_264, None),
        ("stanford", "armadillo", 100_000, "meshes/armadillo.ply"),
    ],
)
def test_real_scenes(shared_data, dataset, scene, num_points, reference):
    cfg = configure(dataset, shared_data / "points", scene)
    assert len(build(cfg, "data").load(0)) == num_points
    assert cfg.reference == (reference and str(shared_data / "points" / reference))
