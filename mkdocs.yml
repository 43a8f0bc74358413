site_name: calibrant
theme:
  name: readthedocs
  highlightjs: false
use_directory_urls: false
hooks: [docs/hooks.py]
exclude_docs: "*.py"
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            force_inspection: false
            heading_level: 3
            inherited_members: true
            filters: public
            show_source: false
            separate_signature: true
            merge_init_into_class: true
            show_root_toc_entry: false
            docstring_options: {warn_missing_types: false}
nav:
  - index.md
  - Guides:
      - diagnose.md
      - calibrate.md
      - reading-failures.md
      - adapters.md
      - population.md
      - population-inputs.md
      - engines.md
      - dynamic.md
      - trajectories.md
      - gallery.md
      - files.md
      - migrating.md
  - Methods:
      - methods-diagnostics.md
      - methods-calibration.md
      - methods-population.md
      - methods-dynamic.md
      - validation.md
      - performance.md
  - Reference:
      - findings.md
      - limits.md
      - commands.md
      - api.md
      - contributing.md
