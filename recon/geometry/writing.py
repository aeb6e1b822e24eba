"""Writing meshes and clouds without losing detail."""

from pathlib import Path
from typing import BinaryIO

import numpy as np

from recon.errors import ReconError
from recon.files import write_whole

# Float32 is used while its rounding stays below this share of the longest side.
_FLOAT32_TOLERANCE = 2.5e-7


def write_geometry(
    path: Path,
    vertices: np.ndarray,
    *,
    faces: np.ndarray | None = None,
    normals: np.ndarray | None = None,
    colors: np.ndarray | None = None,
    deviations: np.ndarray | None = None,
) -> None:
    """Write [V, 3] vertices with any of [F, 3] faces and [V, 3] uint8 colours.

    A PLY file also takes [V, 3] normals and [V] deviations.
    """
    suffix = path.suffix.lower()
    if suffix not in (".ply", ".obj"):
        raise ReconError(f"Cannot write {path}: unknown format. End the name in .ply or .obj.")
    with write_whole(path) as file:
        if suffix == ".ply":
            _write_ply(file, vertices, faces, normals, colors, deviations)
        else:
            import trimesh

            mesh = trimesh.Trimesh(vertices, faces, vertex_colors=colors, process=False)
            decimals = max(8, 8 - int(np.floor(np.log10(np.ptp(vertices) or 1.0))))
            mesh.export(file, file_type=suffix[1:], digits=decimals)


def _needs_doubles(vertices: np.ndarray) -> bool:
    if not len(vertices):
        return False
    longest_side = max(np.ptp(coordinate) for coordinate in vertices.T)
    rounding = max(vertices.max(), -vertices.min()) * np.finfo(np.float32).eps / 2
    return rounding > _FLOAT32_TOLERANCE * longest_side or not 1e-30 < longest_side < 1e30


def _write_ply(
    file: BinaryIO,
    vertices: np.ndarray,
    faces: np.ndarray | None,
    normals: np.ndarray | None,
    colors: np.ndarray | None,
    deviations: np.ndarray | None,
) -> None:
    # Not left to trimesh, which writes float32 only: map coordinates would be rounded to half a metre.
    groups = [("x y z", vertices, "double" if _needs_doubles(vertices) else "float")]
    if normals is not None:
        groups.append(("nx ny nz", normals, "float"))
    if colors is not None:
        groups.append(("red green blue", colors, "uchar"))
    if deviations is not None:
        groups.append(("deviation", deviations[:, None], "float"))
    dtypes = {"double": "<f8", "float": "<f4", "uchar": "u1"}
    rows = np.empty(len(vertices), [(names, dtypes[kind], values.shape[1:]) for names, values, kind in groups])
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(vertices)}"]
    for names, values, kind in groups:
        rows[names] = values
        header += [f"property {kind} {name}" for name in names.split()]
    body = [rows]
    if faces is not None:
        triangles = np.empty(len(faces), [("count", "u1"), ("corners", "<i4", 3)])
        triangles["count"], triangles["corners"] = 3, faces
        header += [f"element face {len(faces)}", "property list uchar int vertex_indices"]
        body.append(triangles)
    file.write("\n".join([*header, "end_header\n"]).encode())
    for block in body:
        file.write(block.data)
