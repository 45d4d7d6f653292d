"""The verb `adapt`, and the predictors that it makes."""
