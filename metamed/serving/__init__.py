"""A predictor over HTTP, with a page for clinicians. It needs the extra `serve`."""
