# This workflow has never run. It leaves the wheel as an artifact, and publishes nothing.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    runs-on: ubuntu-latest
    container: rust:1.95-bookworm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: >-
          apt-get update && apt-get install -y --no-install-recommends python3-venv
          libmlir-22-dev llvm-22-dev libclang1-22 libclang-common-22-dev libpolly-22-dev libzstd-dev
      - run: scripts/wheel dist
      - uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: dist/*.whl
