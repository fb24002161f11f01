"""All that knows the platform: its tuning and memory, compiled stages, and processes."""
