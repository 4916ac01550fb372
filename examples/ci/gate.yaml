# A policy for `vaeaudit gate`: see docs/gate.md. The limits depend on your model and data, and
# `vaeaudit policy RESULT` writes a first set from a release that you accept.

require: # limits on the mean, unless .median or .worst follows
  # Naming the radius keeps a run with a smaller one from passing.
  supervised.omega: {max: 60, radius: 1}
  output.msssim_recon.worst: {min: 0.4, radius: 1}
  clean.msssim: {min: 0.8}

# With --baseline, the default rules also hold the candidate to the last release. A regress: section
# would replace all of them, and `vaeaudit policy RESULT` writes them out for editing. Give --baseline
# once for each training seed that you have, and they adjust to the spread between them.
