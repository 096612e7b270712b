site_name: slopewise
strict: true
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
hooks: [tools/manual.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options: {show_source: false, show_root_heading: true, show_root_full_path: false, heading_level: 3}
markdown_extensions: [pymdownx.superfences, pymdownx.highlight]
validation: {omitted_files: warn, anchors: warn}
nav:
  - Quick start: index.md
  - Guides:
      - guides/average-effects.md
      - guides/logistic-curve.md
      - guides/interactions.md
      - guides/resumes.md
      - guides/exposure.md
      - guides/event-study.md
      - guides/fixed-effects.md
      - guides/random-effects.md
      - guides/log-models.md
      - guides/several-outcomes.md
      - guides/several-parts.md
      - guides/subsets.md
      - guides/linked-columns.md
      - guides/your-own-model.md
      - guides/black-boxes.md
      - guides/standard-errors.md
      - guides/surveys.md
      - guides/imputations.md
      - guides/hypotheses.md
      - guides/checks.md
      - guides/nulls-and-notes.md
      - guides/tables.md
      - guides/handing-in.md
      - guides/saved-models.md
      - guides/files.md
      - guides/large-data.md
  - gallery.md
  - Reference:
      - reference/formulas.md
      - reference/questions.md
      - reference/api.md
      - reference/command-line.md
      - reference/model-file.md
      - reference/methods.md
      - reference/limits.md
      - reference/translation.md
      - performance.md
      - architecture.md
