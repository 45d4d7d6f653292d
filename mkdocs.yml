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
  - A rare disease: [training.md, evaluating.md, adapting.md, unlabelled.md, pretraining.md]
  - A new site: [site.md, daily-use.md, deploying.md, records.md]
  - A genetic differential: differential.md
  - A paper: [concepts.md, learners.md, encoders.md, extending.md, migrating.md, benchmarks.md, speed.md]
  - Inputs: [data.md, pictures.md, columns.md, volumes.md, signals.md, notes.md, slides.md, bags.md, questions.md, catalog.md]
  - Labels: [segmentation.md, regression.md, findings.md]
  - Reference: [command-line.md, files.md, api.md, architecture.md]
