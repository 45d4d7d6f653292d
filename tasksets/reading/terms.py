"""A sheet's column of ontology terms, as inputs."""

from tasksets.common.errors import InputError, counted, listed
from tasksets.common.options import Options
from tasksets.inputs.terms import Terms
from tasksets.sheets.ontology import read_ontology
from tasksets.sheets.sheet import Sheet
from tasksets.sheets.terms import parse_terms


def read_terms(sheet: Sheet, column: str, options: Options) -> Terms:
    ontology = read_ontology(options.ontology) if options.ontology else None
    source = Terms(parse_terms(sheet.text(column), sheet.name, ontology), column, ontology)
    sheet.notes += check_terms(source, sheet.name)
    return source


def check_terms(source: Terms, name: str) -> list[str]:
    """Notes on the terms that will count for nothing."""
    notes = []
    if bare := sum(not terms for terms in source.terms):
        notes.append(f"{counted(bare, 'row')} with no observed term.")
    if source.ontology:
        used = set().union(*source.terms)
        strangers = sorted(used - set(source.ontology.ids) - set(source.ontology.aliases))
        if used and len(strangers) == len(used):
            raise InputError(f"The ontology has none of the terms of {name}, such as {listed(strangers[:3])}.")
        if strangers:
            notes.append(f"{counted(len(strangers), 'term')} not in the ontology: {listed(strangers, 5)}.")
    return notes
