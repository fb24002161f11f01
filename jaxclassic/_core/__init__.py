"""What every model shares: the host boundary, the fold over rows, the driver and storage."""
