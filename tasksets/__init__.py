"""What is learned from: cohorts, readers and episode samplers. Users import these names from `metamed`."""
