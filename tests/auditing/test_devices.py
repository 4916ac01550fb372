"""What can be known of a GPU run without a GPU."""

from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch

import vaeaudit
from tests.models import LinearVAE, TwoGroupVAE
from tests.pretend_gpu import PretendGpu
from vaeaudit.catalog.settings import ScoreSettings
from vaeaudit.cli.demo import IMAGES, MODEL
from vaeaudit.model.setup import set_up
from vaeaudit.runtime import hardware
from vaeaudit.search import fast_msssim, probes

NVAE = Path(__file__).parents[2] / "examples" / "fashion_small.pt"
DATA = 3 * LinearVAE().data(80)
FEW = {"references": 2, "targets": 1, "starts": 2, "steps": 3, "calibration": 30}
QUICK = FEW | {"calibration": 19, "anomaly_samples": 2}


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (2**34, 2**34))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "pretend")
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    # Defences hide from torch's function modes, of which this is one.
    monkeypatch.setattr(torch._C, "DisableTorchFunction", nullcontext)
    with PretendGpu():
        yield "cuda:0"
    fast_msssim._scales.cache_clear()


@pytest.mark.parametrize(
    ("model", "more"),
    [
        (LinearVAE, {"attack": "stealth,conceal,breaking", "anomalies": DATA[:2] + 9}),
        (TwoGroupVAE, {"attack": "supervised,unsupervised,output", "norm": "linf"}),
    ],
)
def test_every_attack_keeps_its_tensors_on_the_device(gpu, model, more):
    here, there = (vaeaudit.audit(model(), DATA, device=d, **FEW | more) for d in ("cpu", gpu))
    assert there.record.environment["device"].startswith("cuda")
    columns = ["omega", "anomaly_score"]
    np.testing.assert_allclose(there.samples[columns], here.samples[columns], rtol=1e-3)
    assert there.record.checks == here.record.checks


@pytest.mark.parametrize(
    ("model", "more"),
    [(NVAE, {}), (MODEL, {"defence": "jpeg:75,blur:1,bits:5"})],
)
def test_image_models_and_defences_keep_their_tensors_on_the_device(gpu, model, more):
    settings = QUICK | {"references": 1, "steps": 1, "attack": "output", "starts": 1} | more
    result = vaeaudit.audit(vaeaudit.load_adapter(model), IMAGES, device=gpu, **settings)
    assert result.samples["msssim_recon"].notna().all()


def test_scores_and_samples_from_the_prior_stay_on_the_device(gpu):
    here, there = (vaeaudit.score(LinearVAE(), DATA, DATA, device=d) for d in ("cpu", gpu))
    np.testing.assert_allclose(there.table["score"], here.table["score"], rtol=1e-4)
    assert vaeaudit.audit(LinearVAE(), device=gpu, **QUICK).record.data.generated


def test_adapter_check_finds_a_tensor_that_is_built_on_the_cpu(gpu):
    class Stray(LinearVAE):
        def decode(self, z):
            return super().decode(z + torch.zeros(3))

    assert vaeaudit.check_adapter(LinearVAE(), DATA, device=gpu)
    assert vaeaudit.check_adapter(Stray(), DATA, device="cpu")
    with pytest.raises(vaeaudit.AdapterError, match="cuda and cpu"):
        vaeaudit.check_adapter(Stray(), DATA, device=gpu)


def test_bfloat16_is_probed_on_a_gpu_too(gpu, monkeypatch):
    probed, probe = [], probes.bfloat16_is_harmless
    monkeypatch.setattr(probes, "bfloat16_is_harmless", lambda *a: probed.append(a) or probe(*a))
    vaeaudit.audit(vaeaudit.load_adapter(MODEL), IMAGES, device=gpu, attack="supervised", **QUICK)
    assert probed and hardware.has_native_bfloat16(torch.device(gpu))


def test_tf32_is_off_whatever_the_caller_chose(gpu, request):
    backends = torch.backends
    request.addfinalizer(lambda: setattr(backends.cuda.matmul, "fp32_precision", "none"))
    backends.cuda.matmul.fp32_precision = "tf32"
    switches = backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn
    with set_up(LinearVAE(), ScoreSettings(), gpu):
        assert "tf32" not in [switch.fp32_precision for switch in switches]
    assert backends.cuda.matmul.fp32_precision == "tf32"


def test_a_gpu_gets_the_same_audit_in_pieces_that_fill_it(gpu):
    efforts = []
    for device in ("cpu", gpu):
        with set_up(vaeaudit.load_adapter(NVAE), ScoreSettings(), device) as pipeline:
            efforts.append(vars(pipeline.effort))
            assert pipeline.effort.piece >= pipeline.encoder_batches.size
    assert efforts[0] | {"piece": 0} == efforts[1] | {"piece": 0}


@pytest.mark.parametrize("passes", [0, 30])
def test_running_out_of_memory_for_one_input_says_so_and_keeps_the_work(tmp_path, passes):
    class Hungry(LinearVAE):
        def encode(self, x):
            if next(calls, None) is None:
                raise torch.OutOfMemoryError("CUDA out of memory")
            return super().encode(x)

    calls = iter(range(passes))
    with pytest.raises(vaeaudit.Unfinished, match=r"out of memory.*--device cpu"):
        vaeaudit.audit(Hungry(), DATA, out=tmp_path, **QUICK)
    assert bool(list(tmp_path.glob(".unfinished/*.safetensors"))) == bool(passes)
    calls = iter(range(10**9))
    assert vaeaudit.audit(Hungry(), DATA, out=tmp_path, **QUICK).record.summaries
