site_name: metamed
site_description: Few-shot meta-learning for medicine
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false  # It would be fetched from another host.
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
extra_css: [site.css]
exclude_docs: hooks/
hooks: [docs/hooks/equations.py, docs/hooks/notebooks.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            preload_modules: [tasksets]
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            heading_level: 3
            members: false
            merge_init_into_class: true
            docstring_section_style: list
            # One line of Args may describe several parameters.
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
nav:
  - Start: [index.md, installing.md, how-it-works.md]
  - Tutorials: [tutorials/rare-disease.md, tutorials/new-site.md, tutorials/new-method.md]
  - Jobs: [rare-disease.md, site.md, differential.md, paper.md, other-libraries.md]
  - Each step:
      [reading.md, training.md, evaluating.md, adapting.md, daily-use.md, deploying.md, unlabelled.md, labels.md]
  - Reference for data: [data.md, pictures.md, inputs.md, masks.md]
  - Reference for methods: [learners.md, encoders.md, predictors.md, reports.md, api.md]
  - Reference for running: [command-line.md, server.md, files.md, architecture.md]
  - Measurements: [benchmarks.md, measurements.md, speed.md]
