"""From a predictor's scores at points to whole masks, and the calibration of that."""
