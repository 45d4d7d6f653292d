"""The application that the commands register with, and the form of their help."""

from collections import defaultdict
from collections.abc import Callable
from typing import Annotated, Any

from typer import Exit, Option, Typer
from typer.core import TyperCommand


class _Command(TyperCommand):
    """Its help names each value after its option, where Typer's would give the Python type."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [each for each in self.params if each.param_type_name == "argument"]
        return [*(_spelled(each) if each.required else f"[{_spelled(each)}]" for each in arguments), "[OPTIONS]"]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        panels = defaultdict(list)
        for each in self.get_params(ctx):
            panel = getattr(each, "rich_help_panel", None)
            panels[panel or f"{each.param_type_name.capitalize()}s"].append((_spelled(each), _described(each)))
        self.format_usage(ctx, formatter)
        self.format_help_text(ctx, formatter)
        for title in sorted(panels, key=lambda title: title not in ("Arguments", "Options")):
            with formatter.section(title):
                formatter.write_dl(panels[title])


def _spelled(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return parameter.name.upper() + "..." * (parameter.nargs != 1)
    names = " / ".join([*parameter.opts, *parameter.secondary_opts])
    return names if parameter.is_flag else f"{names} {parameter.metavar or names.split('-')[-1].upper()}"


def _described(parameter: Any) -> str:
    default = parameter.opts[0] if parameter.default is True else parameter.default
    required = parameter.required and parameter.param_type_name == "option"
    return (parameter.help or "") + " Required." * required + f" Default: {default}." * bool(default)


class _App(Typer):
    def command(self, *args: Any, **options: Any) -> Callable[[Any], Any]:
        return super().command(*args, cls=_Command, **options)


app = _App(
    help="Few-shot meta-learning for medicine. Research software, not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"max_content_width": 110},
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("metamed", version("metamed"))
        raise Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version and exit.")] = False,
) -> None:
    pass
