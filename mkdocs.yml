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
  - Data: [data.md, pictures.md, volumes.md, columns.md, signals.md, notes.md, slides.md, catalog.md]
  - At a site: [site.md, daily-use.md, deploying.md]
  - Jobs: [training.md, evaluating.md, adapting.md, unlabelled.md, pretraining.md, command-line.md, extending.md]
  - Other tasks: [segmentation.md, bags.md, regression.md, findings.md, differential.md, records.md, questions.md]
  - Reference: [concepts.md, learners.md, encoders.md, files.md, migrating.md, api.md, architecture.md]
  - Figures: [benchmarks.md, speed.md]
