site_name: fastml
use_directory_urls: false  # The site then also opens from disk.
theme:
  font: false
nav:
  - index.md
  - Evaluation: [evaluate.md, intervals.md, tables.md, metrics.md, ranking.md, classification.md, information.md, scale.md]
  - Models: [linear.md, cluster.md, mixture.md, validation.md]
  - Usage: [input.md, scikit-learn.md, backend.md, runtime.md, performance.md]
  - Development: [extending.md, architecture.md]
  - API reference:
      - api/fastml.md
      - api/metrics.md
      - api/information.md
      - api/cluster.md
      - api/mixture.md
      - api/linear.md
      - api/estimators.md
      - api/validation.md
      - api/streaming.md
      - api/compiled.md
      - api/plot.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            filters: ["!^_"]
            inherited_members: true
            show_root_toc_entry: false
            show_source: false
