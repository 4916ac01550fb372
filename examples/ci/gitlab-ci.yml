# Add to .gitlab-ci.yml. It expects:
#   requirements.txt    your dependencies, with vaeaudit and any adapter plugin
#   audits/released/    the result folder of the last release, which holds its inputs
#   gate.yaml           your policy
robustness:
  image: python:3.12
  variables:
    MODEL: checkpoints/model.safetensors
  script:
    - pip install -r requirements.txt
    - >-
      vaeaudit run --model "$MODEL" --policy gate.yaml --baseline audits/released --out audit
      --junit gate.xml --markdown gate.md
  artifacts:
    when: always
    paths: [audit, gate.md]
    reports:
      junit: gate.xml
