"""Find the adapter for a model, among the bundled ones and the installed plugins, and build it."""

import inspect
import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from vaeaudit import __version__
from vaeaudit.adapters.checkpoint import reading_once
from vaeaudit.adapters.checkpoint.averages import same
from vaeaudit.adapters.loading import import_adapter, require_adapter_class, spec_of
from vaeaudit.adapters.plain import Conventions, PlainModule, built_module
from vaeaudit.adapters.weights import choosing, read_weights
from vaeaudit.common.validation import suggestion
from vaeaudit.errors import AdapterError, InputError
from vaeaudit.model.adapter import Adapter
from vaeaudit.runtime.user_code import users_code

GROUP = "vaeaudit.adapters"
# Listed here and not in the package's metadata, which a bare copy on PYTHONPATH lacks.
_BUNDLED = {
    "beta-vae": "vaeaudit.adapters.beta_vae:BetaVAE",
    "nvae": "vaeaudit.adapters.nvae:NVAE",
}
_ORIGIN = "_vaeaudit_origin"

Options = dict[str, int | bool | str]


@dataclass(frozen=True)
class Origin:
    """How to load an adapter again: `load_adapter(model, adapter, **options)`."""

    #: The value of --model, or None for an adapter that was built by hand.
    model: str | None
    adapter: str
    options: Options = field(default_factory=dict)


@dataclass(frozen=True)
class Plugin:
    """An adapter that has a name. Its code is not imported until `load`."""

    entry: EntryPoint

    @property
    def name(self) -> str:
        return self.entry.name

    @property
    def bundled(self) -> bool:
        return self.entry.dist is None

    @property
    def package(self) -> str:
        dist = self.entry.dist
        return f"{dist.name} {dist.version}" if dist else f"vaeaudit {__version__}"

    def load(self) -> type[Adapter]:
        with users_code(f"Loading the plugin {self.name} ({self.package})"):
            return require_adapter_class(self.entry.load(), self.entry.value)


def bundled_plugins() -> list[Plugin]:
    return [Plugin(EntryPoint(name, target, GROUP)) for name, target in _BUNDLED.items()]


def installed_plugins() -> list[Plugin]:
    return [Plugin(entry) for entry in sorted(entry_points(group=GROUP), key=lambda e: e.name)]


def load_adapter(
    model: str | os.PathLike[str],
    adapter: str | None = None,
    *,
    size: int | None = None,
    trust_pickle: bool = False,
    weights: str | None = None,
    **further: Any,
) -> Adapter:
    """Return the adapter for `model`, in eval mode.

    Args:
        model: A checkpoint, or whatever else the adapter loads.
        adapter: `file.py:Class`, `module:Class` or a plugin's name. None asks each named
            adapter whether it recognises `model`. The class may be a plain `nn.Module`.
        size: Image side, for an adapter that takes any size.
        trust_pickle: Let an adapter that offers it run code pickled with the model.
        weights: "ema" or "raw", for a checkpoint that holds both.
        further: For the adapter's constructor, such as `revision`. A plain module takes
            `model_args` and the options of `as_adapter`. None counts as not given.
    """
    model = os.fspath(model)
    options: Options = {} if size is None else {"size": size}
    if trust_pickle:
        options["trust_pickle"] = True
    options |= {key: _recordable(key, value) for key, value in further.items() if value is not None}
    with reading_once():
        # Both copies have the same names, so a model is recognised before one is chosen.
        with choosing(None):
            name, adapter_class = _named(adapter) if adapter else _recognised(model)
        construct = (
            adapter_class if issubclass(adapter_class, Adapter) else _plain_loader(adapter_class)
        )
        _require_options(construct, name, model, options)

        def build() -> Adapter:
            with users_code(f"Loading {model} with the adapter {name}"):
                built = construct(model, **options)
            if "_modules" not in vars(built):
                raise AdapterError(f"Adapter {name}: start __init__ with super().__init__().")
            return built

        loaded = _with_weights(build, weights, model)
    setattr(
        loaded, _ORIGIN, Origin(model, name, options | ({"weights": weights} if weights else {}))
    )
    return loaded.eval()


def _recordable(option: str, value: Any) -> int | bool | str:
    """Return `value` as the command line takes it, and as a result stores it."""
    if isinstance(value, int | str):
        return value
    if isinstance(value, os.PathLike):
        return str(value)
    try:
        return json.dumps(dict(value) if isinstance(value, Mapping) else value)
    except TypeError as error:
        raise InputError(
            f"{option} must be text, numbers, lists or dicts ({error}). Build the model yourself "
            "and pass it to vaeaudit.audit()."
        ) from error


def _plain_loader(module_class: type[nn.Module]) -> Callable[..., Adapter]:
    def load(
        path: str,
        model_args: str | None = None,
        input_shape: str | None = None,
        input_range: str | None = None,
        output: str | None = None,
        posterior: str | None = None,
    ) -> Adapter:
        module = built_module(module_class, path, model_args)
        return PlainModule(module, Conventions.of(input_shape, input_range, output, posterior))

    return load


def _with_weights(build: Callable[[], Adapter], weights: str | None, model: str) -> Adapter:
    """Build the adapter on the chosen weights. With no choice, both must give the same one."""
    with choosing(weights) as choice:
        built = build()
    if weights and not choice.met:
        raise InputError(
            f"--weights {weights} chooses nothing: the adapter found no such copy in {model} with "
            "vaeaudit.read_weights. Drop --weights."
        )
    if choice.doubt:
        try:
            with choosing("ema"):
                averaged = _tensors(build())
        except InputError:
            raise choice.doubt from None
        raw = _tensors(built)
        if not raw or not all(n in averaged and same(averaged[n], t) for n, t in raw.items()):
            raise choice.doubt
    return built


def _tensors(adapter: Adapter) -> dict[str, Tensor]:
    return dict([*adapter.named_parameters(), *adapter.named_buffers()])


def origin_of(adapter: Adapter) -> Origin:
    """Return where `adapter` came from, as far as that is known."""
    origin: Origin | None = getattr(adapter, _ORIGIN, None)
    if isinstance(adapter, PlainModule):
        origin = origin or Origin(None, spec_of(type(adapter.net)))
        return replace(origin, options=origin.options | adapter.conventions.as_options())
    if origin:
        return origin
    spec = spec_of(type(adapter))
    plugins = [*bundled_plugins(), *installed_plugins()]
    return Origin(None, next((p.name for p in plugins if p.entry.value == spec), spec))


def _named(spec: str) -> tuple[str, type[nn.Module]]:
    if ":" in spec or spec.lower().endswith(".py"):
        return spec, import_adapter(spec)
    bundled = bundled_plugins()
    plugins = bundled if spec.lower() in _BUNDLED else [*bundled, *installed_plugins()]
    matches = [plugin for plugin in plugins if plugin.name.lower() == spec.lower()]
    if len(matches) > 1:
        choices = " or ".join(plugin.entry.value for plugin in matches)
        raise AdapterError(f"Several plugins are named {spec!r}. Give --adapter {choices}.")
    if matches:
        return matches[0].name, matches[0].load()
    if re.fullmatch(r"\w+(\.\w+)+", spec):
        return spec, import_adapter(spec)
    if spec.lower() in ("diffusers", "pythae"):
        raise AdapterError(f"The adapter {spec!r} is not installed. {_install(spec.lower())}")
    raise AdapterError(
        f"There is no adapter {spec!r}. {suggestion(spec, (p.name for p in plugins))} "
        "Your own is given as file.py:Class or module:Class."
    )


def _recognised(model: str) -> tuple[str, type[Adapter]]:
    broken: list[str] = []
    for plugin in bundled_plugins():
        if adapter_class := _claim(plugin, model, broken):
            return plugin.name, adapter_class
    plugins = installed_plugins()
    claims = [(p.name, claim) for p in plugins if (claim := _claim(p, model, broken))]
    if len(claims) > 1:
        choices = " or ".join(name for name, _ in claims)
        raise AdapterError(f"Several plugins recognise {model}. Give --adapter {choices}.")
    if claims:
        return claims[0]
    reason = _why_unknown(model, {plugin.name for plugin in plugins})
    raise InputError("\n".join([reason, *(f"Not asked: {fault}" for fault in broken)]))


def _claim(plugin: Plugin, model: str, broken: list[str]) -> type[Adapter] | None:
    """Return the plugin's class if it recognises `model`. A failure is added to `broken`."""
    try:
        adapter_class = plugin.load()
        with users_code(f"recognises() of the plugin {plugin.name} ({plugin.package})"):
            return adapter_class if adapter_class.recognises(model) else None
    except AdapterError as error:
        broken.append(str(error))
    except InputError:
        # It cannot read the file, but the next plugin may know that format.
        pass
    return None


def _why_unknown(model: str, installed: set[str]) -> str:
    path = Path(model)
    # os.path answers False for a name that is too long or out of reach, where pathlib raises.
    if not os.path.exists(model):  # noqa: PTH110
        reason = f"There is no file or folder {model}. Check the path."
        if re.fullmatch(r"[\w-]+/[\w-]+(\.\d[\w-]*)*", model) and "diffusers" not in installed:
            reason += f" Is it a diffusers model on the Hugging Face Hub? {_install('diffusers')}"
        return reason
    if path.suffix.lower() == ".pkl" and path.with_name("model_config.json").is_file():
        reason = (
            f"{model} is one pickled network of a pythae model. Give its folder, as --model "
            f"{path.parent}, and add --trust-pickle if you trust the code in it."
        )
        return reason if "pythae" in installed else f"{reason} {_install('pythae')}"
    try:
        family = _family(path)
    except InputError as error:
        return str(error)
    if family and family not in installed:
        return f"{model} looks like a {family} model. {_install(family)}"
    return (
        f"No adapter recognises {model}. Give the model's class as --adapter model.py:Class, name "
        "an adapter (see `vaeaudit adapter list`), or write one: `vaeaudit adapter new NAME`."
    )


def _family(path: Path) -> str | None:
    """Return which of the project's own plugins `path` seems to need."""
    if path.is_dir():
        if (path / "model_config.json").is_file():
            return "pythae"
        return "diffusers" if (path / "vae").is_dir() or any(path.glob("diffusion_*")) else None
    if path.suffix == ".pkl" and path.with_name("model_config.json").is_file():
        return "pythae"
    blocks = ("coder.mid_block.", "coder.mid.block_1.")
    if any(block in name for name in read_weights(path) for block in blocks):
        return "diffusers"
    return "pythae" if path.with_name("model_config.json").is_file() else None


def _install(family: str) -> str:
    return f"Install its plugin from vaeaudit's repository: pip install ./plugins/vaeaudit-{family}"


def _require_options(
    construct: Callable[..., Adapter], name: str, model: str, options: Options
) -> None:
    signature = inspect.signature(construct)
    for option in options:
        if option not in signature.parameters:
            flag = "--" + option.replace("_", "-")
            raise InputError(f"The adapter {name} does not take {flag}. Drop {flag}.")
    try:
        signature.bind(model, **options)
    except TypeError as error:
        raise AdapterError(
            f"Adapter {name} cannot be built from the value of --model alone ({error}). Write "
            "its constructor as __init__(self, path), with defaults for anything else."
        ) from error
