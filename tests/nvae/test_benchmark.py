import re

import torch

from benchmarks.nvae_full_size import SMALL, compare
from benchmarks.nvae_random import write_checkpoint
from vaeaudit.runtime.hardware import has_native_bfloat16


def test_the_benchmark_prints_a_ratio_for_each_job_and_number_format(tmp_path, capsys):
    write_checkpoint(tmp_path / "nvae.ckpt", SMALL | {"dataset": "mnist"})
    compare(str(tmp_path / "nvae.ckpt"), batch=1, repeats=1)
    ratios = re.findall(r"ratio (\S+)", capsys.readouterr().out)
    assert len(ratios) == 2 + 2 * has_native_bfloat16(torch.device("cpu")) and all(
        float(ratio) > 0 for ratio in ratios
    )
