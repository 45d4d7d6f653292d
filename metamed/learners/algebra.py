from metamed.algebra import *  # noqa: F403
