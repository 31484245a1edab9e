"""Sampling and statistics for timings. Nothing here touches a device."""
