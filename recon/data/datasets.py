"""Where the named datasets keep each scene's input and reference."""

import glob
from pathlib import Path, PurePath
from typing import Literal

# Pairs of patterns for an input and the reference in its frame. The first input that exists wins.
# The photo protocols find their own references.
_LAYOUTS: dict[str, list[tuple[str, str | None]]] = {
    "shapenet": [("{scene}/pointcloud.npz", "{scene}/pointcloud.npz")],
    "stanford": [
        ("{scene}/data/*.conf", "{scene}/reconstruction/*_zip*.ply"),
        ("{scene}_stand/*.conf", "{scene}_recon/{scene}_vrip.ply"),
        ("{scene}.conf", "{scene}_zipper.ply"),
        ("{scene}.ply", "{scene}.ply"),
        ("meshes/{scene}.ply", "meshes/{scene}.ply"),
    ],
    "srb": [
        ("scans/{scene}.ply", "ground_truth/{scene}.xyz"),
        ("{scene}.ply", "reference/{name}.ply"),
        ("{scene}.xyz", "reference/{name}.ply"),
        ("sparse/{scene}.ply", "reference/{name}.ply"),
    ],
    "dtu": [
        ("{scene}", None),
        ("dtu_{scene}", None),
        ("Rectified/{scene}", None),
        ("SampleSet/MVS Data/Rectified/{scene}", None),
    ],
    "tnt": [("{scene}", None)],
    "blendedmvs": [("{scene}", None)],
    "mip360": [("{scene}", None)],
}


def dataset_file(dataset: str, role: Literal["input", "reference"], root: object, scene: object) -> str | None:
    """The path of a scene's input or reference, or None if there is none.

    The configs call this as `${dataset_file:srb,input,${data.root},${data.scene}}`.
    """
    if root is None or scene is None:
        return None
    top = Path(str(root)).expanduser().absolute()

    def find(folder: Path, pattern: str | None, name: str) -> str | None:
        fields = {"scene": glob.escape(name), "name": glob.escape(PurePath(name).name)}
        return min(map(str, folder.glob(pattern.format(**fields))), default=None) if pattern else None

    for input_pattern, reference_pattern in _LAYOUTS[dataset]:
        for folder in (top, top / dataset):
            for name in _spellings(dataset, str(scene).strip("/")):
                if found := find(folder, input_pattern, name):
                    return found if role == "input" else find(folder, reference_pattern, name)
    return None


def _spellings(dataset: str, scene: str) -> list[str]:
    if dataset == "dtu" and scene.isdecimal():
        return [f"scan{int(scene)}"]
    if dataset == "stanford" and scene == "bunny":
        return [scene, "bun"]
    return [scene] if PurePath(scene).parts else []
