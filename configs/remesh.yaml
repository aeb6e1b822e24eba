defaults:
  - finished_run
  - meshing_as_in_the_run # Made from MeshingSettings.
  - _self_

memory_gb: null # The most that the work may take on the device. By default all that it has.

hydra:
  job:
    name: remesh
  sweep:
    subdir: ${label:${run}}${typed_settings:}-${digest_without:}
  help:
    template: |
      Mesh a finished run again, and write mesh.ply to hydra.run.dir. The run folder stays as it is.

        remesh.py run=RUN_DIR meshing.resolution=1024
        remesh.py run=RUN_DIR meshing.keep_unseen=true
        remesh.py -m run=RUN_DIR meshing.fusion.truncation=2,4

      A setting that is left at ??? stays as it was in the run.

      $CONFIG
