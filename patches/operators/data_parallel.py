from typing import Any

import exportable


@exportable.patch(
    "torch.nn:DataParallel.forward",
    name="operators.data_parallel",
    when=lambda call: call.exporter is not None,
)
def data_parallel(self: Any, *inputs: Any, **kwargs: Any) -> Any:
    """A DataParallel inside a model runs its module in other threads, which no trace follows."""
    return self.module(*inputs, **kwargs)
