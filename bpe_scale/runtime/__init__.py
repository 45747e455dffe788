"""What every layer runs on: kernels, workers, the memory budget and safe files."""
