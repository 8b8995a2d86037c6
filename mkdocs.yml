site_name: pm_earlystop
site_description: Early stopping as a prior, on your own PyMC model
theme:
  name: readthedocs
  highlightjs: false
use_directory_urls: false
validation:
  anchors: warn
  omitted_files: warn
nav:
  - index.md
  - your-model.md
  - results.md
  - methods-and-rules.md
  - sparse-priors.md
  - studies.md
  - images-and-tables.md
  - sgd-and-streams.md
  - case-studies.md
  - mathematics.md
  - limits.md
  - stored-format.md
  - command-line.md
  - dask.md
  - performance.md
  - api.md
  - architecture.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options:
              warn_unknown_params: false
              warn_missing_types: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            heading_level: 3
