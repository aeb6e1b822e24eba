defaults:
  - finished_run
  - _self_

views: null # held_out, training, all, or names such as [0003.png,0011.png]. By default all.
path: null # orbit: round the scene. through: a flight through `views`. Or a transforms.json. By default the views themselves.
frames: 60 # Of path=orbit and path=through.
up: auto # Of the orbit: x, y, z, -x, -y or -z. By default as the cameras were held, or else y.
width: null # In pixels. By default that of the photos at the end of training.
viewer: false # Show the run in the browser, and write no frames.
viewer_address: 127.0.0.1:8080 # Loopback. 0.0.0.0:8080 opens it to the network, with no password.

hydra:
  job:
    name: render
  sweep:
    subdir: ${label:${run}}${typed_settings:}-${digest_without:}
  help:
    template: |
      Render a finished run, and write color/, depth/, normal/ and transforms.json to hydra.run.dir.

        render.py run=RUN_DIR [views=held_out]
        render.py run=RUN_DIR path=orbit frames=120 width=1280
        render.py run=RUN_DIR path=through views=[NAME,NAME,NAME]
        render.py run=RUN_DIR path=transforms.json
        render.py run=RUN_DIR viewer=true

      $CONFIG
