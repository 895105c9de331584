# `make docs` first copies the README, docs and examples side by side, so that their links hold.
site_name: fastwrap
docs_dir: build/manual
site_dir: build/site
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
extra_css: [docs/manual.css]
nav:
  - Overview: README.md
  - Get started:
      - docs/get-started/install.md
      - docs/get-started/first-run.md
      - docs/get-started/your-own-env.md
      - docs/get-started/speed-up-a-script.md
      - docs/get-started/migrate.md
  - How-to:
      - docs/how-to/make-a-pipeline.md
      - docs/how-to/cameras-and-joints.md
      - docs/how-to/normalisation.md
      - docs/how-to/deploy.md
      - docs/how-to/evaluate.md
      - docs/how-to/curriculum.md
      - docs/how-to/pytorch.md
      - docs/how-to/jax.md
      - docs/how-to/gymnasium.md
      - docs/how-to/multi-agent.md
      - docs/how-to/supersuit.md
      - docs/how-to/replay-buffer.md
      - docs/how-to/logs.md
      - docs/how-to/resume.md
      - docs/how-to/snapshots.md
      - docs/how-to/all-cores.md
      - docs/how-to/overlap.md
      - docs/how-to/cluster.md
      - docs/how-to/distributed.md
  - Reference:
      - docs/reference/recipes.md
      - docs/reference/wrappers.md
      - docs/reference/command.md
      - docs/reference/workers.md
      - docs/reference/file-formats.md
      - docs/reference/performance.md
      - docs/reference/api-fastwrap.md
      - docs/reference/api-vector.md
      - docs/reference/api-others.md
      - CHANGELOG.md
  - Internals:
      - docs/internals/architecture.md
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
