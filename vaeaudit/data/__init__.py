"""Turn users' files into tensors. Each line imports only from those above it.

spec, inputs, labels, source    what the model takes, and what a reader gives
arrays/, tables/, space         shapes, columns and ranges, whatever the format
readers/                        a file for each format
dataset, sets, draw             prepared inputs, the normal ones, and those of one audit
"""
