import pytest
import torch
from pytorch_msssim import ms_ssim

import vaeaudit

GENERATOR = torch.Generator().manual_seed(0)
A = torch.rand(2, 3, 170, 170, generator=GENERATOR)
B = (A + 0.2 * torch.randn(A.shape, generator=GENERATOR)).clamp(0, 1)


@pytest.mark.parametrize(("black", "white"), [(0, 255), (-1, 1), (-0.5, 0.5)])
def test_other_units_are_refused_until_they_are_stated(black, white):
    a, b = (black + (white - black) * x for x in (A, B))
    with pytest.raises(vaeaudit.InputError, match="bounds="):
        vaeaudit.msssim(a, b)
    expected = ms_ssim(A, B, data_range=1, size_average=False)
    assert vaeaudit.msssim(a, b, bounds=(black, white)) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("channels", [1, 3])
def test_channels_last_is_refused(channels):
    with pytest.raises(vaeaudit.InputError, match="permute"):
        vaeaudit.msssim(*(x[:, :channels].permute(0, 2, 3, 1) for x in (A, B)))
