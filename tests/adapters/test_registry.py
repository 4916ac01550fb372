import subprocess
import sys

import pytest
import torch

from tests.models import LinearVAE
from vaeaudit import AdapterError, InputError, load_adapter
from vaeaudit.adapters import registry
from vaeaudit.adapters.beta_vae import BetaVAE
from vaeaudit.adapters.checkpoint import files as checkpoints
from vaeaudit.adapters.registry import Origin, origin_of

SOURCE = """\
import vaeaudit

class Mine(vaeaudit.Adapter):
    "Reads .mine files."

    def __init__(self, path, size=8):
        super().__init__()
        self.path, self.input_shape = path, (1, size, size)

    @classmethod
    def recognises(cls, model):
        return model.endswith(".mine")
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lay out a plugin as pip would, in a folder on the import path."""
    modules = []

    def install(name, source=SOURCE):
        module = f"plugin_{name}_{len(modules)}"
        modules.append(module)
        (tmp_path / f"{module}.py").write_text(source)
        info = tmp_path / f"{module}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: {module}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[vaeaudit.adapters]\n{name} = {module}:Mine\n")
        monkeypatch.syspath_prepend(tmp_path)
        return module

    yield install
    for module in modules:
        sys.modules.pop(module, None)


@pytest.mark.parametrize("spec", ["torch.py:Mine", "torch.py"])
def test_a_file_is_loaded_whatever_its_name(tmp_path, spec):
    (tmp_path / "torch.py").write_text(SOURCE)

    assert load_adapter("weights.bin", f"{tmp_path}/{spec}").path == "weights.bin"
    assert sys.modules["torch"] is torch


def test_a_file_can_import_code_beside_it_and_in_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "network_at_root.py").write_text("SIDE = 5")
    monkeypatch.chdir(tmp_path / "project")
    (tmp_path / "network_beside.py").write_text("from network_at_root import SIDE")
    source = "from network_beside import SIDE\n" + SOURCE.replace("size=8", "size=SIDE")
    (tmp_path / "adapter.py").write_text(source)

    assert load_adapter("m", f"{tmp_path}/adapter.py:Mine").input_shape == (1, 5, 5)


def test_a_module_is_found_from_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "my_project").mkdir()
    (tmp_path / "my_project" / "audit.py").write_text(SOURCE)
    monkeypatch.chdir(tmp_path)

    assert load_adapter("m", "my_project.audit:Mine").path == "m"
    assert load_adapter("m", "my_project.audit").path == "m"


def test_a_plugin_is_found_by_name_or_by_its_model(install):
    install("mine")

    assert origin_of(load_adapter("m", "Mine", size=4)) == Origin("m", "mine", {"size": 4})
    assert origin_of(load_adapter("m.mine")) == Origin("m.mine", "mine", {})


def test_plugins_are_imported_only_when_needed(install, checkpoint):
    first, second = install("first"), install("second")

    load_adapter(checkpoint)
    load_adapter("m", "first")

    assert first in sys.modules
    assert second not in sys.modules


def test_a_beta_vae_imports_neither_diffusers_nor_pythae(checkpoint):
    code = (
        "import sys, vaeaudit; vaeaudit.load_adapter(sys.argv[1])\n"
        "print([name for name in sys.modules if 'diffusers' in name or 'pythae' in name])"
    )
    assert subprocess.check_output([sys.executable, "-c", code, checkpoint]).strip() == b"[]"


def test_recognising_and_loading_read_the_file_once(checkpoint, monkeypatch):
    reads, read = [], checkpoints._read
    monkeypatch.setattr(checkpoints, "_read", lambda path: reads.append(path) or read(path))

    load_adapter(checkpoint)

    assert reads == [checkpoint]


BROKEN = {
    "import": "import package_that_is_absent",
    "exit": "raise SystemExit(0)",
    "syntax": "def (",
    "no adapter": "Mine = 3",
}


@pytest.mark.parametrize("source", BROKEN.values(), ids=BROKEN)
def test_a_broken_plugin_is_reported_and_the_others_work(install, source, cli):
    install("broken", source)
    install("mine")

    assert load_adapter("m.mine").path == "m.mine"
    with pytest.raises(InputError, match=r"Not asked: .*plugin_broken"):
        load_adapter("m.other")
    with pytest.raises(AdapterError, match="plugin_broken"):
        load_adapter("m", "broken")
    listing = cli("adapter", "list")
    assert listing.exit_code == 0
    assert listing.stdout.count("BROKEN") == 1
    assert all(text in listing.stdout for text in ("beta-vae", "nvae", "Reads .mine files."))


def test_a_plugin_that_fails_to_recognise_does_not_stop_the_next(install):
    install("broken", SOURCE.replace('model.endswith(".mine")', "1 / 0"))
    install("mine")

    assert origin_of(load_adapter("m.mine")).adapter == "mine"


def test_a_model_or_name_that_two_plugins_claim_is_not_guessed(install):
    install("first"), install("second"), install("second")

    with pytest.raises(AdapterError, match="--adapter first or second"):
        load_adapter("m.mine")
    with pytest.raises(AdapterError, match="plugin_second_1:Mine"):
        load_adapter("m.mine", "second")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("\n\n1 / 0", r"adapter\.py:3 with ZeroDivisionError"),
        ("\ndef (", r"adapter\.py:2 with SyntaxError"),
        ("import sys\nsys.exit(0)", r"adapter\.py:2 with SystemExit"),
        (SOURCE.replace("= path,", "= open(path),"), r"adapter\.py:8 with FileNotFoundError"),
        (SOURCE.replace("super().__init__()", "pass"), r"super\(\).__init__\(\)"),
        (SOURCE.replace("size=8", "size"), r"__init__\(self, path\)"),
        (SOURCE.replace("Mine", "Mined"), "Did you mean 'Mined'"),
        ("class Mine: pass", "not a subclass of vaeaudit.Adapter"),
        ("", "defines no subclass"),
    ],
    ids=range(9),
)
def test_a_fault_in_an_adapter_file_is_named_with_its_line(tmp_path, source, cause):
    (tmp_path / "adapter.py").write_text(source)

    with pytest.raises(AdapterError, match=cause):
        load_adapter("absent.pt", f"{tmp_path}/adapter.py:Mine")


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("betavae", "Did you mean 'beta-vae'"),
        ("absent.py:Mine", "no file absent.py"),
        ("absent.module:Mine", "no module 'absent.module'"),
        ("tests.models", "several classes"),
        (":", "no module"),
    ],
)
def test_an_adapter_that_cannot_be_found_gets_a_remedy(spec, cause):
    with pytest.raises(AdapterError, match=cause):
        load_adapter("m", spec)


@pytest.mark.parametrize("option", [{"size": 64}, {"trust_pickle": True}])
def test_an_option_that_the_adapter_does_not_take_is_refused(checkpoint, option):
    with pytest.raises(InputError, match="beta-vae does not take --"):
        load_adapter(checkpoint, **option)


def test_a_model_whose_plugin_is_missing_names_it(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "installed_plugins", list)
    torch.save({"encoder.mid.block_1.conv1.weight": torch.ones(1)}, tmp_path / "sd.ckpt")
    (tmp_path / "saved").mkdir()
    (tmp_path / "saved" / "model_config.json").touch()

    for model, plugin in [
        (tmp_path / "sd.ckpt", "diffusers"),
        ("stabilityai/sdxl-vae", "diffusers"),
        (tmp_path / "saved", "pythae"),
    ]:
        with pytest.raises(InputError, match=f"pip install ./plugins/vaeaudit-{plugin}"):
            load_adapter(model)


def test_the_origin_of_a_hand_built_adapter_leads_to_its_class(checkpoint, tmp_path):
    (tmp_path / "adapter.py").write_text(SOURCE)
    from_file = type(load_adapter("m", f"{tmp_path}/adapter.py"))("other")

    assert origin_of(LinearVAE()) == Origin(None, "tests.models:LinearVAE", {})
    assert origin_of(BetaVAE(checkpoint)).adapter == "beta-vae"
    assert origin_of(from_file).adapter == f"{tmp_path.resolve()}/adapter.py:Mine"


def test_further_options_reach_only_an_adapter_that_takes_them(tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE.replace("size=8", "size=8, revision=None"))
    spec = str(tmp_path / "mine.py")

    loaded = load_adapter("m", spec, revision="v2", subfolder=None)

    assert registry.origin_of(loaded).options == {"revision": "v2"}
    with pytest.raises(InputError, match="does not take --subfolder"):
        load_adapter("m", spec, subfolder="vae")
