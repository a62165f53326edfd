site_name: kelley
site_description: Bayesian models for measurement error, regression to the mean and selection
use_directory_urls: false
exclude_docs: |
  /hooks.py
  __pycache__/
hooks: [docs/hooks.py]
watch: [README.md, notebooks, src]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - Home: index.md
  - Models:
      - mese.md
      - true-scores.md
      - prepost.md
      - rates.md
      - range-restriction.md
  - Guides:
      - data.md
      - measures.md
      - groups.md
      - scales.md
      - defaults.md
      - priors.md
      - surveys.md
      - many-fits.md
      - classical.md
      - coming-from.md
  - Notebooks:
      - notebooks/mese.ipynb
      - notebooks/true-scores.ipynb
      - notebooks/prepost.ipynb
      - notebooks/rates.ipynb
      - notebooks/range-restriction.ipynb
      - notebooks/schools.ipynb
      - notebooks/scales.ipynb
      - notebooks/surveys.ipynb
      - notebooks/priors.ipynb
  - Reference:
      - api.md
      - validation.md
      - performance.md
      - architecture.md
      - computation.md
      - changelog.md

validation:
  omitted_files: warn
  anchors: warn

plugins:
  - search
  - mkdocs-jupyter:
      include: ["*.ipynb"]
      include_source: true
      cache: false
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            extensions: ["docs/hooks.py:MarkdownDocstrings"]
            heading_level: 3
            separate_signature: true
            show_root_heading: true
            show_source: false

markdown_extensions:
  - pymdownx.arithmatex: { generic: true }
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

extra_javascript:
  - https://cdn.jsdelivr.net/npm/mathjax@3/es5/tex-mml-chtml.js
