"""Small surfaces whose distances can be worked out by hand."""

import numpy as np
import trimesh

from recon.geometry import Mesh


def sphere(radius=0.5, centre=(0, 0, 0), subdivisions=3):
    mesh = trimesh.creation.icosphere(subdivisions, radius)
    return Mesh(np.array(mesh.vertices) + centre, np.array(mesh.faces))


def cube(side=1.0, centre=(0, 0, 0)):
    mesh = trimesh.creation.box([side] * 3)
    return Mesh(np.array(mesh.vertices) + centre, np.array(mesh.faces))


def square(side=1.0, z=0.0):
    corners = np.array([[0, 0, z], [side, 0, z], [side, side, z], [0, side, z]], float)
    return Mesh(corners, np.array([[0, 1, 2], [0, 2, 3]]))


def moved(mesh, scale=1.0, shift=0.0):
    return Mesh(mesh.vertices * scale + shift, mesh.faces)


def joined(first, second):
    faces = np.r_[first.faces, second.faces + len(first.vertices)]
    return Mesh(np.r_[first.vertices, second.vertices], faces)


def saved(mesh, path):
    mesh.save(path)
    return path
