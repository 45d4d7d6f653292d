"""Non-parametric and closed-form learners."""
