"""Kernels: how they are written, compiled and loaded."""
