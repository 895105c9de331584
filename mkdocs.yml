# `make docs` first copies the README, docs and examples side by side, so that their links hold.
site_name: fastwrap
docs_dir: build/manual
site_dir: build/site
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
nav:
  - Start: README.md
  - docs/install.md
  - docs/migration.md
  - docs/patch.md
  - docs/pipelines.md
  - docs/recipes.md
  - docs/robots.md
  - docs/statistics.md
  - docs/scores.md
  - docs/curricula.md
  - docs/pytorch.md
  - docs/multi-agent.md
  - docs/supersuit.md
  - docs/cluster.md
  - docs/distributed.md
  - docs/experiments.md
  - docs/snapshots.md
  - docs/wrappers.md
  - docs/gymnasium.md
  - docs/workers.md
  - docs/overlap.md
  - docs/seeing.md
  - docs/replay.md
  - docs/file-formats.md
  - docs/performance.md
  - Reference:
      - docs/reference/fastwrap.md
      - docs/reference/vector.md
      - docs/reference/others.md
  - docs/architecture.md
  - CONTRIBUTING.md
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            # tests/test_reference.py checks the parameters, also where a class inherits __init__.
            docstring_options: { warnings: false }
            docstring_section_style: list
            filters: ["!^_"]
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_toc_entry: false
            show_source: false
