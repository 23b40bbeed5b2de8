defaults:
  - schema # every key with its default, from tfserve_export/config/schema.py
  - input: tensor
  - preprocess: null
  - output: raw
  - target: tf_serving
  - optimize: exact
  - runtime: tensorflow
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  # An export leaves its version folder behind and nothing else.
  output_subdir: null
  run:
    dir: .
  sweep:
    # No server is pointed at this folder, and no name on the way to it reads as a version.
    dir: ${local_path:${export_dir}}/_sweeps/${now:%Y-%m-%d_%H-%M-%S_%f}
    subdir: job_${hydra.job.num}
  callbacks:
    ranking:
      _target_: tfserve_export.cli.sweep.SweepStart
    ray_cluster:
      _target_: tfserve_export.cli.sweep.RayClusterSettings
  job:
    name: tfserve_export
    chdir: false
  help:
    template: |
      Export a trained TensorFlow model as a verified SavedModel.

        tfserve-export +recipe=cifar10_jpeg                    try it on sample weights
        tfserve-export +recipe=NAME source=PATH [KEY=VALUE]    export with ./recipes/NAME.yaml
        tfserve-export source=model.keras                      use the file's own signature
        tfserve-export -m +recipe=NAME KEY=A,B                 sweep, and rank the results

      Other commands, each with its own --help:

        inspect PATH        what a model file holds
        init PATH           write a recipe for it
        check DIR           hold any SavedModel against a platform's rules
        predict MODEL FILE  run images, CSV or JSON through a model or a server
        serve BASE          serve a model on this machine
        bench MODEL         measure latency and throughput
        deploy MODEL        deploy to Vertex AI
        versions BASE       list what is published
        diff A B            show how two versions differ, and whether clients would break
        promote BASE N      give a version a label, such as stable
        rollback BASE       publish a copy of an earlier version
        prune BASE          remove old versions

      Choose one of each with GROUP=OPTION:

      $APP_CONFIG_GROUPS
      Set any of these with KEY=VALUE:

      $CONFIG
      Exit codes: 0 done, 1 the model failed a check, 2 bad configuration or input.
      --json prints the result for programs. -v shows each pass as it runs. --hydra-help lists Hydra's own flags.
      For tab completion: eval "$$(tfserve-export -sc install=bash)"
