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
  - index.md
  - installing.md
  - Jobs: [rare-disease.md, site.md, differential.md, paper.md]
  - Each step in detail: [training.md, evaluating.md, adapting.md, unlabelled.md, daily-use.md, deploying.md]
  - Your data: [data.md, pictures.md, inputs.md, labels.md]
  - Reference: [learners.md, encoders.md, command-line.md, api.md, benchmarks.md, speed.md, architecture.md]
