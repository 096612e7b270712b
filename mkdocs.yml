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
  - which-model.md
  - Effects:
      - Average effects: guides/average-effects.md
      - A logistic curve: guides/logistic-curve.md
      - Interactions: guides/interactions.md
      - Hypotheses: guides/hypotheses.md
  - Other outcomes:
      - Log models and counts: guides/log-models.md
      - Several outcomes: guides/several-outcomes.md
      - Models in several parts: guides/several-parts.md
  - Study designs:
      - An experiment: guides/resumes.md
      - An exposure: guides/exposure.md
      - Fixed effects: guides/fixed-effects.md
      - Event studies: guides/event-study.md
      - Random effects: guides/random-effects.md
      - Surveys: guides/surveys.md
  - Errors and checks:
      - Standard errors: guides/standard-errors.md
      - Checking a model: guides/checks.md
      - Nulls and notes: guides/nulls-and-notes.md
  - Writing up:
      - Tables for a paper: guides/tables.md
      - Exports and reports: guides/handing-in.md
      - Gallery: gallery.md
  - Your data:
      - Files: guides/files.md
      - Some of the rows: guides/subsets.md
      - Columns made by hand: guides/linked-columns.md
      - Imputed data: guides/imputations.md
      - Large data: guides/large-data.md
  - Models from elsewhere:
      - Your own model: guides/your-own-model.md
      - Black boxes: guides/black-boxes.md
      - Saved models: guides/saved-models.md
  - Reference:
      - reference/what-works.md
      - reference/formulas.md
      - reference/questions.md
      - reference/results.md
      - reference/translation.md
      - reference/api.md
      - reference/command-line.md
      - reference/limits.md
  - How it works:
      - reference/methods.md
      - reference/coverage.md
      - performance.md
      - reference/model-file.md
      - architecture.md
