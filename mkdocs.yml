site_name: autonomy-gym
site_description: Does an RL agent run on its own memory, or is it driven by its environment?
strict: true
use_directory_urls: false # So that the pages also open as files. Search needs a server.
hooks: [scripts/manual.py]
watch: [README.md, CHANGELOG.md, autonomy_gym, callbacks]

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Does my agent use its memory?:
      - explain.md
      - which-measure.md
  - Why does it fail?:
      - memory.md
      - machines.md
  - Which architecture?:
      - cells.md
      - compare.md
      - sweeps.md
      - report.md
  - Reference:
      - measures.md
      - callback.md
      - recipes.md
      - runs.md
      - environments.md
      - estimation.md
      - solvers.md
      - exact.md
      - empowerment.md
      - reward.md
      - recurrent-dqn.md
      - API:
          - Overview: api.md
          - Analyses and estimators: api/autonomy_gym.md
          - Their results: api/results.md
          - Callbacks: api/callbacks.md
          - Agents: api/agents.md
          - Environments: api/envs.md
          - Wrappers: api/wrappers.md
          - Exact: api/exact.md
          - Sweeps: api/experiments.sweep.md
          - The command: api/command.md
      - benchmarks.md
      - contributing.md
      - CHANGELOG.md
  - The papers:
      - grid-study.md
      - pattern-study.md
      - empowerment-study.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # A web font would need the network.
  palette:
    primary: blue grey
  features: [content.code.copy, navigation.footer, navigation.sections]
extra_css: [assets/manual.css]

markdown_extensions:
  - pymdownx.betterem # Or the stars of two A* make italics.
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } # As on GitHub

plugins:
  - search:
      separator: '[\s\-.,:=/"()\[\]]+' # So that "explain" finds "ag.explain(model)".
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: { returns_multiple_items: false, returns_named_value: false }
            docstring_section_style: list
            extensions: [scripts/manual.py:AsInHelp]
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
