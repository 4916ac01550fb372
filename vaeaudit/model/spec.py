from vaeaudit.data.spec import InputSpec
from vaeaudit.model.adapter import Adapter
from vaeaudit.model.pipeline import device_of, infer


def input_spec(adapter: Adapter) -> InputSpec:
    own = getattr(adapter.prepare, "__func__", None) is not Adapter.prepare
    return InputSpec(
        type(adapter).__name__,
        tuple(adapter.input_shape),
        adapter.bounds,
        adapter.scale,
        adapter.feature_names,
        (lambda x: adapter.prepare(x.to(device_of(adapter), copy=True))) if own else None,
        adapter.sample,
        lambda x: infer(adapter, x.to(device_of(adapter))).reconstruction().cpu(),
    )
