import numpy as np
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

from recon.data.shapes import ribbed_knot
from recon.geometry import Mesh
from recon.training.board import show_mesh
from recon.training.preview import picture
from recon.training.run_folder import RunFolder


def test_the_logged_mesh_fits_the_viewers_16_bit_indices(tmp_path):
    knot, folder = ribbed_knot(), RunFolder(tmp_path)
    assert len(knot.vertices) > 2**16
    show_mesh(folder, Mesh(knot.vertices + 5e6, knot.faces), torch.device("cpu"))
    events = EventAccumulator(str(folder.tensorboard_path)).Reload()
    assert 2**15 < make_ndarray(events.Tensors("mesh/surface_FACE")[0].tensor_proto).max() < 2**16 - 1
    assert 0.1 < (np.array(Image.open(folder.preview_path)) < 255).mean() < 0.6


def test_an_inside_out_mesh_looks_blue():
    knot = ribbed_knot(120, 12)
    for faces, is_blue in ((knot.faces, False), (knot.faces[:, ::-1].copy(), True)):
        red, _, blue = picture(Mesh(knot.vertices, faces), torch.device("cpu"), 64).mean(axis=(0, 1))
        assert (blue > red) == is_blue
