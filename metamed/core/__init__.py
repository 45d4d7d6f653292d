"""What the rest shares: registries, modules, algebra, output and processes."""
