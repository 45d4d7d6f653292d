"""Learners and encoders that only older files name. Importing this registers them."""

from metamed.storage.migrations.retired import blackbox, pictures  # noqa: F401
