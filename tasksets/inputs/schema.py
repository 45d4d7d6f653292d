"""Choosing the schema that reads a sheet, and the steps that several schemas share."""

import re
from collections.abc import Mapping

import pandas as pd

from tasksets.common.errors import InputError, listed
from tasksets.common.options import EACH_ROW, ROLES, Options
from tasksets.common.text import as_strings
from tasksets.inputs.base import SCHEMAS, Draft, Schema, described
from tasksets.sheets.columns import Roles
from tasksets.sheets.sheet import Sheet


def claimed(sheet: Sheet, options: Options) -> Draft:
    """The sheet, read by the first kind that claims it."""
    if options.raters and (options.label or options.label_type not in (None, "class")):
        raise InputError("raters= gives the labels, which are classes. Leave out label= and label_type=.")
    roles = Roles(sheet.cells, sheet.name, options)
    drafts = (schema.claim(sheet, roles, options) for schema in schemas_for(options))
    if (draft := next(filter(None, drafts), None)) is None:
        raise InputError(
            f'{sheet.name} has no inputs of the kind "{options.kind}" among its columns {listed(sheet.cells)}. '
            "Name their column, or leave out kind=."
        )
    settle_roles(roles, options)
    if options.group is None and (group := roles.taken.get("group")) and not options.terms:
        draft.notes.append(f'Rows with one "{group}" stay on one side of a split. If that is not meant, ignore= it.')
    draft.separator, draft.raters = sheet.separator, roles.raters
    return draft


def schemas_for(options: Options) -> list[type[Schema]]:
    """The kinds to ask, in turn."""
    asked = (each for name, each in SCHEMAS.items() if options.kind in (None, name) or each.turn < 0)
    return sorted(asked, key=lambda schema: schema.turn)


def check_keywords(schema: Schema, options: Options) -> None:
    """Refuse a `kind` other than the schema's, and the keywords that belong to other kinds."""
    own = {keyword for layer in schema.layers for keyword in layer.keywords}
    others = (keyword for kind in SCHEMAS.values() for keyword in kind.keywords if keyword not in own)
    options.refuse(described(schema.kind), *dict.fromkeys(others))
    if options.kind and options.kind not in (layer.kind for layer in schema.layers):
        raise InputError(f'These inputs are {described(schema.kind)}, not of the kind "{options.kind}". Check kind=.')


def settle_roles(roles: Roles, options: Options) -> None:
    """Find the columns of label, patient, site and group, among those that the inputs have not taken."""
    for role in ROLES[bool(options.raters) :]:
        # A column of patients that `each-row` overrules still joins an export, and is no feature.
        if options[role] in (None, EACH_ROW):
            roles.settle(role)


def compiled(keyword: str, pattern: str, flags: int = 0) -> re.Pattern[str]:
    try:
        return re.compile(pattern, flags)
    except re.error as error:
        raise InputError(f'{keyword}="{pattern}" is not a valid pattern: {error}. Mend it.') from error


def text_columns(values: Mapping[str, list[str]], index: pd.Index) -> dict[str, pd.Series]:
    """Lists as columns, missing where empty."""
    return {name: as_strings(pd.Series(cells, index=index, dtype=object)) for name, cells in values.items()}
