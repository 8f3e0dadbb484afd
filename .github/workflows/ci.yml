name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container: python:3.11-bookworm
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: git config --global --add safe.directory "$PWD"
      - run: bash .ci/run

  mps:
    runs-on: macos-15
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make .venv/.test
      - run: .venv/bin/pytest tests/integration/test_segmenters.py -k "real_gpu and mps"
        env:
          REQUIRE_DEVICE: mps
          PYTORCH_ENABLE_MPS_FALLBACK: "1"
      - run: .venv/bin/python -m backend.jobs.device_survey

  grounding-dino:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make .venv/.test
      - run: .venv/bin/pytest tests/integration/test_detectors.py -k published
        env:
          REQUIRE_GROUNDING_DINO: "1"

  compose:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    defaults:
      run:
        working-directory: docker
    steps:
      - uses: actions/checkout@v4
      - run: sh init-env.sh
      - run: docker compose up --build --wait label-studio front interactive batch video
      - run: docker compose run --rm connect
      - name: Upload a photo, and follow a click through Label Studio
        run: |
          token="$(sed -n 's/^LABEL_STUDIO_API_KEY=//p' .env)"
          curl --fail -H "Authorization: Token $token" -F file=@../backend/cli/photos/cat.jpg localhost:8080/api/projects/1/import
          docker compose exec -T front samdino doctor --project 1
      - name: The front has no torch, and the worker no CUDA
        run: |
          docker compose exec -T front python3 -c "import importlib.util as u; assert not u.find_spec('torch')"
          docker compose exec -T batch python3 -c "import torch; assert torch.version.cuda is None"
      - if: failure()
        run: docker compose logs
