# Add to .gitlab-ci.yml. It expects:
#   vendor/*.whl        vaeaudit and any adapter plugin, which are not on PyPI. From their clone:
#                       pip wheel --no-deps --wheel-dir YOUR_PROJECT/vendor .
#   audits/released/    the result folder of the last release, which holds its inputs
#   gate.yaml           your policy: vaeaudit policy audits/released --out gate.yaml
# If the release was audited with --adapter, give that here too, and install what its file imports.
robustness:
  image: python:3.15
  variables:
    MODEL: checkpoints/model.safetensors
  script:
    - pip install vendor/*.whl
    - >-
      vaeaudit run --model "$MODEL" --policy gate.yaml --baseline audits/released --out audit
      --junit gate.xml --markdown gate.md
  artifacts:
    when: always
    paths: [audit, gate.md]
    reports:
      junit: gate.xml
