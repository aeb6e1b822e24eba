import hydra

from recon.cli.app import CONFIG_DIR
from recon.cli.resolvers import register_resolvers


def test_a_command_finds_the_folder_that_the_first_release_gave_it():
    register_resolvers()
    with hydra.initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
        config = hydra.compose("train", ["data.path=/scan.ply"], return_hydra_config=True)
    assert config.hydra.run.dir == "outputs/kernel_field/scan-58d45da5"
    assert config.hydra.sweep.subdir == "kernel_field/scan-dd82ee5d"
