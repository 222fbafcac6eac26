"""What every layer stands on: errors, limits, files, text, frozen arrays and tables."""
