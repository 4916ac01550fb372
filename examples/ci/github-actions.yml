# Copy to .github/workflows/robustness.yml. It expects:
#   vendor/*.whl        vaeaudit and any adapter plugin, which are not on PyPI. From their clone:
#                       pip wheel --no-deps --wheel-dir YOUR_PROJECT/vendor .
#   audits/released/    the result folder of the last release, which holds its inputs
#   gate.yaml           your policy: vaeaudit policy audits/released --out gate.yaml
# If the release was audited with --adapter, give that here too, and install what its file imports.
name: robustness

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    env:
      MODEL: checkpoints/model.safetensors
    steps:
      - uses: actions/checkout@v4
        with:
          lfs: true
      - uses: actions/setup-python@v5
        with:
          python-version: "3.15"
          cache: pip
          cache-dependency-path: vendor/*.whl
      - run: pip install vendor/*.whl
      - name: Audit and gate the candidate
        run: >-
          vaeaudit run --model "$MODEL" --policy gate.yaml --baseline audits/released --out audit
          --junit gate.xml --markdown "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: audit
          path: |
            audit
            gate.xml
