site_name: jaxev
site_description: Fit and compare models that are linear in some parameters, on JAX
theme:
  name: readthedocs
exclude_docs: |
  *.py
  __pycache__/
validation:
  omitted_files: warn
  anchors: warn
nav:
  - index.md
  - tutorial.md
  - Guide:
      - models.md
      - criteria.md
      - search.md
      - errors.md
      - selection.md
      - status.md
      - data.md
      - storage.md
      - migrating.md
      - paper.md
  - Running:
      - precision.md
      - performance.md
      - scaling.md
  - Reference:
      - api.md
      - architecture.md
      - extending.md
      - glossary.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            show_if_no_docstring: true
            show_signature_annotations: false
            merge_init_into_class: true
            inherited_members: [save]
            members_order: source
            heading_level: 3
            filters: ["!^_", "!^(check|group|label|meet|of|univariate|with_params)$"]
            docstring_options:
              warn_unknown_params: false
              warn_missing_types: false
