"""timm's own switch for code that is being exported."""

import exportable
from exportable.capture.recording import by_tracer


@exportable.patch(
    "timm.layers.helpers:is_exporting",
    name="timm.is_exporting",
    model="timm",
    when=lambda call: call.dynamic and not call.batch_only and by_tracer(),
)
def is_exporting() -> bool:
    """Under the tracer timm skips resizing a position table if the example has the table's size.

    timm takes the general path only under dynamo. It documents that both give the same result.
    """
    return True
