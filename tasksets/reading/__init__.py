"""From what a reader found to a Cohort."""
