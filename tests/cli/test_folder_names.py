import re

import hydra
from hypothesis import given
from hypothesis import strategies as st

from recon.cli.resolvers import register_resolvers
from recon.config_folder import CONFIG_DIR


def folders(*overrides):
    """The default folders of a single run and of a sweep's job."""
    register_resolvers()
    with hydra.initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
        config = hydra.compose("train", ["data.path=/scan.ply", *overrides], return_hydra_config=True)
    return config.hydra.run.dir, config.hydra.sweep.subdir


def test_a_folder_is_named_after_its_settings_in_whatever_order():
    single, job = folders("seed=2", "data.noise=0.01")
    assert re.fullmatch(r"outputs/kernel_field/scan-[0-9a-f]{8}", single)
    assert re.fullmatch(r"kernel_field/scan-noise_0\.01-seed_2-[0-9a-f]{8}", job)
    assert folders("data.noise=0.01", "seed=2") == (single, job)


def test_only_what_changes_training_moves_a_single_run():
    plain, meshed, own = folders(), folders("meshing.resolution=64"), folders("+mine.width=3")
    assert plain[0] == meshed[0] != own[0]
    assert len({plain[1][-8:], meshed[1][-8:], own[1][-8:]}) == 3


@given(st.text("ab /.,=é;()[]-", max_size=300))
def test_any_value_gives_one_plain_folder(value):
    assert re.fullmatch(r"kernel_field/scan[\w.-]{1,170}", folders(f"+note='{value}'")[1], re.ASCII)
