"""What everything else stands on: errors, statuses, pytrees, precision and storage."""
