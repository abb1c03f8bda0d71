site_name: opfnet
site_dir: out/manual
use_directory_urls: false  # so that the pages open as files
exclude_docs: |
  /site/*
  !/site/*.css
hooks: [docs/site/pages.py]
watch: [README.md, CHANGELOG.md, opfnet]

theme:
  name: readthedocs
  highlightjs: false  # it would come from the network
  navigation_depth: 3
extra_css: [site/manual.css]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - tables
  - fenced_code
  - codehilite: {guess_lang: false, noclasses: true}
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/site/docstrings.py]
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            line_length: 100
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - First steps:
      - Overview: index.md
      - first-steps.md
      - methods.md
      - Notebooks and plots: notebooks.md
      - glossary.md
  - Tasks:
      - Bring your data:
          - your-grid.md
          - tables.md
      - Solve:
          - solving.md
          - controls.md
          - limits.md
          - convex.md
          - gradients.md
          - results.md
      - Study a grid:
          - studies.md
          - storage.md
          - commitment.md
          - power-flow.md
          - security.md
          - planning.md
          - study-reports.md
      - Learn:
          - training.md
          - own-networks.md
          - reports.md
      - Extend a model:
          - own-constraints.md
          - pyomo.md
      - Scale up:
          - clusters.md
          - gpu.md
      - Integer problems:
          - replanning.md
          - branching.md
          - maxcut.md
  - Reference:
      - api.md
      - Commands: reference/commands.md
      - Python:
          - reference/functions.md
          - reference/classes.md
          - reference/nn.md
          - reference/discrete.md
      - Formats:
          - matpower.md
          - pandapower.md
          - psse.md
          - powermodels.md
          - file-formats.md
      - benchmarks.md
      - architecture.md
      - Changelog: CHANGELOG.md
