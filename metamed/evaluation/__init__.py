"""The verb `evaluate`, and its report."""
