"""The engine for NVIDIA GPUs. It needs cuda-bindings and NVRTC only once it is used."""
