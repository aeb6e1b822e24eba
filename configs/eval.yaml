defaults:
  - _self_
  - protocol: auto
  - data: path
  - override hydra/job_logging: none

run: null # A folder that train.py wrote. It supplies the mesh, and whatever else is not given.
mesh: null # Any mesh or point cloud.
reference: null # The true surface. Without it, the protocol looks under data.root for data.scene.
trajectory: null # protocol=tnt: the mesh's camera poses, if it is not in the reference COLMAP frame.
seed: 0

hydra:
  job:
    name: eval
  output_subdir: null # metrics.json records the protocol.
  hydra_logging:
    formatters:
      simple:
        format: "%(message)s"
    loggers: # The model hub's client logs every request.
      httpx: { level: WARNING }
      httpx2: { level: WARNING }
  run:
    dir: ${hydra.sweep.dir}/${hydra.sweep.subdir}
  sweep:
    dir: outputs/eval
    subdir: ${label:${data.scene},${run},${mesh}}${typed_settings:}-${digest_without:}
  help:
    template: |
      Score a run, a mesh or a point cloud, and write metrics.json to hydra.run.dir.

        eval.py run=RUN_DIR
        eval.py run=RUN_DIR protocol=images [protocol.views=[NAME,NAME]]
        eval.py protocol=points mesh=FILE reference=FILE
        eval.py protocol=points mesh=FILE data.root=ROOT data.scene=CLASS/MODEL
        eval.py protocol=dtu mesh=FILE data.root=ROOT data.scene=scan24
        eval.py protocol=tnt mesh=FILE data.root=ROOT data.scene=Barn [trajectory=FILE]
        eval.py protocol=blendedmvs mesh=FILE data.root=ROOT data.scene=SCENE

      The settings follow. Add protocol=NAME to --help to see those of one protocol alone.

      $CONFIG
