# Validates the team's predictions. It needs the labels in git, and neither the images nor torch.
name: validate

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  validate:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
        with:
          lfs: true
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - if: hashFiles('competition.yaml') != ''
        env:
          # In a workspace that is no clone of teamstack, set this repository variable to teamstack's git+https URL.
          TEAMSTACK_SOURCE: ${{ vars.TEAMSTACK_SOURCE || '.' }}
        run: |
          pip install filelock numpy pyarrow pydantic pyyaml typer
          pip install --no-deps "$TEAMSTACK_SOURCE"
          teamstack validate
