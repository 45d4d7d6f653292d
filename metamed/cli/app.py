"""The application that the commands register with."""

from typer import Typer

app = Typer(
    help="Few-shot meta-learning for medicine. Research software, not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
