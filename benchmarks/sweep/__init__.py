"""Everyday calls on shapes drawn from a seed, beside the fastest peer."""
