"""What is recording the model in this thread, if anything. No other module asks torch."""

import torch

from exportable.torch_internals import has_tracing_context


def by_tracer() -> bool:
    """Whether `torch.jit.trace` is recording, as it does for `dynamo=False`."""
    return torch.jit.is_tracing()


def by_dynamo() -> bool:
    """Whether `torch.export` is recording, strictly or not, as it does for `dynamo=True`."""
    if by_tracer() or not torch.compiler.is_exporting():
        return False
    # That flag is shared by all threads. These two are not.
    return torch.compiler.is_dynamo_compiling() or has_tracing_context()


def is_tracing() -> bool:
    """Whether this thread is running the model to make a graph, for either exporter."""
    if torch.jit.is_scripting():  # TorchScript compiles nothing after this
        return False
    return by_tracer() or by_dynamo()
