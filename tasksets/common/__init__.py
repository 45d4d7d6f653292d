"""What the rest shares: errors, options, limits, file formats, the disk cache, views and splits."""
