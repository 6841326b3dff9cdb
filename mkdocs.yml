site_name: fastprob
theme: readthedocs
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
nav:
  - index.md
  - Jobs:
      - models.md
      - tables.md
      - groups.md
      - pooling.md
      - streams.md
      - scale.md
      - windows.md
      - conjugate.md
      - bayesian.md
      - penalties.md
      - wide.md
      - glm.md
      - inference.md
      - online.md
      - gaussian.md
      - decisions.md
      - plots.md
      - examples.md
  - Reference:
      - input.md
      - accuracy.md
      - maths.md
      - migrating.md
      - saving.md
      - performance.md
      - architecture.md
      - api.md
