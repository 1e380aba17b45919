"""Stand-ins for what surrounds a kernel on the host: torch's CUDA device, and Triton's driver."""
