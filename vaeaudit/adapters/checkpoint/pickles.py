"""Unpickle with inert stand-ins for every class and function that a file names."""

import pickle
from _compat_pickle import IMPORT_MAPPING, NAME_MAPPING
from collections import OrderedDict
from types import SimpleNamespace
from typing import IO, Any

import torch

# What tensors and their containers are made of. None of these looks up or runs other code.
_BUILDERS: dict[str, Any] = {
    "collections.OrderedDict": OrderedDict,
    "torch.Size": torch.Size,
    "torch._utils._rebuild_tensor_v2": torch._utils._rebuild_tensor_v2,
    "torch._utils._rebuild_tensor_v3": torch._utils._rebuild_tensor_v3,
    "torch._utils._rebuild_parameter": lambda values, *_: values,
    "torch._utils._rebuild_parameter_with_state": lambda values, *_: values,
}
_DTYPES = {str(kind): kind for kind in vars(torch).values() if isinstance(kind, torch.dtype)}


class StandIn:
    """Takes the place of any pickled class or function, and keeps only its attributes."""

    #: The built-in container that the pickled class extends, if any.
    container: type | None = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        # torch fills only exact dicts and lists, so their subclasses become those.
        return cls.container() if cls.container else super().__new__(cls)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            vars(self).update(state)


class Survey:
    """A dry run of a pickle in which every name is inert: it learns which stand-ins it needs."""

    def __init__(self) -> None:
        self.containers: dict[str, type | None] = {}
        self.storage_bytes: dict[str, int] = {}
        self.protocol = 0
        #: The older format keeps a pickled module's source, from which torch may write a file.
        self.holds_source = False

    def read(self, file: IO[bytes]) -> object:
        survey = self
        start = file.tell()
        self.protocol = max(self.protocol, file.read(2)[1])
        file.seek(start)

        class DryRun(pickle.Unpickler):
            def find_class(self, module: str, name: str) -> type:
                return survey._recorder(_full_name(module, name))

            def persistent_load(self, pid: Any) -> type:
                if pid[0] == "storage":
                    # Only float32 is told apart: a lower bound is enough to refuse a false claim.
                    width = 4 if pid[1].__name__ == "torch.FloatStorage" else 1
                    survey.storage_bytes[pid[2]] = width * pid[4]
                else:
                    survey.holds_source = True
                return StandIn

        return DryRun(file, encoding="latin1").load()

    def _recorder(self, name: str) -> type:
        containers = self.containers
        containers.setdefault(name, None)
        members = {
            "__setitem__": lambda *_: containers.update({name: OrderedDict}),
            "extend": lambda *_: containers.update({name: list}),
        }
        return type(name, (StandIn,), members)

    def stand_ins(self) -> list[Any]:
        """Return entries for `safe_globals`. torch prefers its own allowed names to these."""
        return [
            (type(name, (StandIn,), {"container": container}), name)
            for name, container in self.containers.items()
        ]


def restricted_pickle(survey: Survey) -> SimpleNamespace:
    """Return a `pickle_module` in which every name is a stand-in, but for the tensors' own."""
    stand_ins = {name: kind for kind, name in survey.stand_ins()}

    class Restricted(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            name = _full_name(module, name)
            if builder := _BUILDERS.get(name):
                # A pickle can set attributes on what it names, so it never gets the original.
                return lambda *args: builder(*args)
            return _DTYPES.get(name) or stand_ins[name]

    return SimpleNamespace(
        __name__="pickle",
        Unpickler=Restricted,
        load=lambda file, **options: Restricted(file, **options).load(),
    )


def _full_name(module: str, name: str) -> str:
    module, name = NAME_MAPPING.get((module, name), (module, name))
    return f"{IMPORT_MAPPING.get(module, module)}.{name}"
