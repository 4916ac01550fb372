"""Checkpoints that hold EMA weights beside the raw ones."""

import copy

import pytest
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel

import vaeaudit
from vaeaudit.adapters.registry import origin_of


def network(seed):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 3))


def under(prefix, weights):
    return {prefix + name: weight for name, weight in weights.items()}


RAW, AVERAGE = network(0).state_dict(), network(1)
EMA, STEP = AVERAGE.state_dict(), torch.tensor(7)
FLATTENED = {name.replace(".", ""): p.detach() for name, p in AVERAGE.named_parameters()}
EMA_PYTORCH = {"initted": STEP > 0, "step": STEP}
EMA_PYTORCH |= under("online_model.", RAW) | under("ema_model.", EMA)
LAYOUTS = {
    **{
        key: {"state_dict": RAW, key: EMA}
        for key in ("ema", "ema_state_dict", "state_dict_ema", "model_ema", "EMA")
    },
    "beside bare weights": {**RAW, "ema": EMA},
    "params_ema": {"params": RAW, "params_ema": EMA},
    "prefixed": {"state_dict": RAW | under("model_ema.module.", EMA)},
    "LDM": {"state_dict": RAW | under("model_ema.", FLATTENED | {"num_updates": STEP})},
    "AveragedModel": {"model": RAW, "ema": AveragedModel(AVERAGE).state_dict()},
    "ema-pytorch": EMA_PYTORCH,
    "ema-pytorch's trainer": {"model": RAW, "ema": EMA_PYTORCH},
    "list": {"model": RAW, "ema": {"decay": 0.9, "shadow_params": list(FLATTENED.values())}},
    "callback": {"state_dict": RAW, "callbacks": {"EMACallback": {"state_dict": EMA}}},
    "pickled module": {"model": RAW, "ema": AVERAGE},
}


@pytest.fixture
def saved(tmp_path):
    def save(checkpoint):
        torch.save(checkpoint, tmp_path / "saved.pt")
        return tmp_path / "saved.pt"

    return save


@pytest.mark.parametrize("layout", LAYOUTS)
def test_either_copy_is_read_by_choice_and_neither_without(layout, saved):
    path = saved(LAYOUTS[layout])

    with pytest.raises(vaeaudit.InputError, match="--weights ema or --weights raw"):
        vaeaudit.read_weights(path)
    torch.testing.assert_close(vaeaudit.read_weights(path, weights="raw"), RAW)
    torch.testing.assert_close(vaeaudit.read_weights(path, weights="ema"), EMA)


@pytest.mark.parametrize(
    "rest",
    [
        {"ema": copy.deepcopy(RAW)},
        {"ema": None, "ema_decay": 0.99, "ema_loss": {"value": torch.tensor(0.5)}},
        {"schema": EMA},
        {"ema": nn.Linear(5, 4).state_dict()},
    ],
)
def test_no_choice_is_needed_without_another_copy(rest, saved):
    torch.testing.assert_close(vaeaudit.read_weights(saved({"model": RAW} | rest)), RAW)


def test_a_codebooks_running_sums_and_a_denoisers_average_are_no_copy(saved):
    weights = RAW | {"vq.ema.weight": torch.ones(3, 3), "vq._ema_w": torch.ones(3, 3)}
    weights |= under("model.diffusion_model.", RAW) | under("model_ema.diffusion_model", FLATTENED)

    torch.testing.assert_close(vaeaudit.read_weights(saved(weights)), weights)


@pytest.mark.parametrize(
    "rest",
    [{"ema": [*FLATTENED.values()][:-1]}, {"ema_1": EMA, "ema_2": network(2).state_dict()}],
)
def test_an_average_that_cannot_be_matched_is_never_loaded(rest, saved):
    path = saved({"model": RAW} | rest)

    with pytest.raises(vaeaudit.InputError, match="--weights ema or"):
        vaeaudit.read_weights(path)
    with pytest.raises(vaeaudit.InputError, match="one to one"):
        vaeaudit.read_weights(path, weights="ema")


def test_a_recognised_model_is_refused_for_its_two_copies_and_loads_with_a_choice(weights, saved):
    halved = {name: weight / 2 for name, weight in weights.items()}
    path = saved({"state_dict": weights, "ema": halved})

    with pytest.raises(vaeaudit.InputError, match="--weights ema or"):
        vaeaudit.load_adapter(path)
    for choice, expected in (("raw", weights), ("ema", halved)):
        adapter = vaeaudit.load_adapter(path, weights=choice)
        torch.testing.assert_close(adapter.net.state_dict(), expected)
        assert origin_of(adapter).options == {"weights": choice}


def test_an_average_that_is_not_there_cannot_be_chosen(checkpoint):
    with pytest.raises(vaeaudit.InputError, match="no such copy"):
        vaeaudit.load_adapter(checkpoint, weights="ema")
    with pytest.raises(vaeaudit.InputError, match="ema or raw"):
        vaeaudit.load_adapter(checkpoint, weights="best")


ADAPTER = """
import torch, vaeaudit

class Own(vaeaudit.Adapter):
    def __init__(self, path):
        super().__init__()
        self.weight = torch.nn.Parameter(vaeaudit.read_weights(path)["vae.0.weight"].clone())
"""


def test_a_users_adapter_needs_a_choice_only_if_its_own_network_is_averaged(saved, tmp_path):
    (tmp_path / "own.py").write_text(ADAPTER)
    own, both = str(tmp_path / "own.py"), under("vae.", RAW) | under("unet.", RAW)

    adapter = vaeaudit.load_adapter(saved(both | under("unet_ema.", EMA)), own)
    assert torch.equal(adapter.weight, RAW["0.weight"])

    path = saved(both | under("vae_ema.", EMA))
    with pytest.raises(vaeaudit.InputError, match="--weights ema or"):
        vaeaudit.load_adapter(path, own)
    assert torch.equal(vaeaudit.load_adapter(path, own, weights="ema").weight, EMA["0.weight"])
