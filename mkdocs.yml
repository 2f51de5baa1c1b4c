site_name: episodestore
use_directory_urls: false  # So that the built site also works from a folder.
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
extra_css: [site.css]
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}
hooks: [tools/reference.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            members_order: source
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            line_length: 100
            filters: ["!^_"]
            docstring_section_style: list
nav:
  - Start: index.md
  - tutorial.md
  - concepts.md
  - Guides:
      - guides/record.md
      - guides/sensors.md
      - guides/import.md
      - guides/curate.md
      - guides/review.md
      - guides/train.md
      - guides/lerobot.md
      - guides/rl.md
      - guides/scale.md
      - examples.md
  - Reference:
      - reference/api.md
      - reference/adapters.md
      - reference/cli.md
      - reference/json.md
      - reference/formats.md
      - reference/codecs.md
      - reference/doctor.md
      - reference/viewer.md
      - reference/durability.md
      - reference/object-storage.md
      - reference/platforms.md
  - Inside: [benchmarks.md, format.md, architecture.md]
