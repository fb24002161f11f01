"""The one reader: users' data becomes checked, shifted and padded rows, and the fold."""
