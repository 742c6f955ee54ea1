"""Whether a graph suits TensorRT: its documented `limits`, and NVIDIA's own `builder`."""
