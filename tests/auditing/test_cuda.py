from pathlib import Path

import numpy as np
import pytest
import torch

import vaeaudit
from vaeaudit.cli.demo import IMAGES, MODEL

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
NVAE = Path(__file__).parents[2] / "examples" / "fashion_small.pt"


@pytest.mark.parametrize("model", [MODEL, NVAE])
def test_a_gpu_finds_what_the_cpu_finds(model):
    adapter = vaeaudit.load_adapter(model)
    settings = {"attack": "supervised", "references": 4, "targets": 2, "calibration": 20}
    cpu, gpu = (vaeaudit.audit(adapter, IMAGES, device=d, **settings) for d in ("cpu", "auto"))
    assert gpu.record.environment["device"].startswith("cuda") and gpu.record.conclusive
    columns = ["target_skl", "anomaly_score_before", "msssim_recon"]
    np.testing.assert_allclose(gpu.summary[columns], cpu.summary[columns], rtol=0.03)
    assert next(adapter.parameters()).device.type == "cpu"
