name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    name: ${{ matrix.os }}, Python ${{ matrix.python }}
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, ubuntu-latest, macos-latest]
        python: ["3.10", "3.11", "3.12", "3.13", "3.14", "3.15"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          allow-prereleases: true
      - if: matrix.python != '3.15'
        run: python -m pip install ".[test]"
      # The large libraries may have no wheels for the newest Python. The tests that need them skip.
      - if: matrix.python == '3.15'
        run: python -m pip install . gymnasium pillow psutil pytest pytest-timeout pytest-xdist threadpoolctl
      # An empty -m includes the slow tests. On Windows, those for what Wine lacks run too.
      - run: python -m pytest -m ""
        shell: bash
      - run: python scripts/demo.py

  oldest:
    name: oldest supported dependencies
    runs-on: windows-latest
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.10"
      # SB3 2.0 pins Gymnasium 0.28, so the two adapters' oldest peers are tested one after the other.
      - run: python -m pip install --constraint .ci/oldest.txt . psutil pytest pytest-timeout pytest-xdist gymnasium==1.0.0
      - run: python -m pytest
      - run: python -m pip install --constraint .ci/oldest.txt stable-baselines3==2.0.0 torch==2.0.1
      - run: python -m pytest tests/vector/test_sb3.py

  lint:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install ".[test]" ruff==0.17.8 mypy==2.5.0 build twine
      - run: ruff check . && ruff format --check .
      - run: mypy --platform linux && mypy --platform win32
      - run: .ci/package "$RUNNER_TEMP/package"
