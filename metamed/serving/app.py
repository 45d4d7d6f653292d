"""The server's routes."""

import mimetypes
import secrets
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import uvicorn
from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Body, Depends, FastAPI, Header, HTTPException, Query, Request
from fastapi.responses import JSONResponse, Response
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field, TypeAdapter, ValidationError
from pydantic_core import to_json
from starlette.requests import ClientDisconnect
from starlette.routing import Route

from metamed.adaptation import presentation
from metamed.adaptation.predictor import Predictor
from metamed.adaptation.predictors import ScoringPredictor
from metamed.analysis.summary import RESEARCH_ONLY
from metamed.serving.answers import Asked, Reply
from metamed.serving.guard import MOST_TEXT_BYTES, Guard, has_files
from metamed.serving.labelling import Labelling, UnconfirmedError
from metamed.serving.uploads import MOST_INPUTS, Row, Upload, schema_of
from tasksets.common.errors import InputError
from tasksets.inputs.terms import TermsSchema

_PAGE = Path(__file__).with_name("page")
_PAGE_PATHS = ["/", *(f"/{file.name}" for file in _PAGE.glob("[a-z]*"))]
_AT_ONCE = 2  # Requests that are decoded at a time, which bounds the memory. Each uses all the cores.
_MOST_FILE_BYTES = 200_000_000
Cells = dict[str, str | int | float | bool | list[str] | None]
_CELLS = TypeAdapter(Cells)


class Rows(BaseModel):
    rows: list[Cells] = Field(min_length=1, max_length=MOST_INPUTS, description="Each has the model's fields.")


class Answer(BaseModel, extra="allow"):
    """Has an `error`, or else a `prediction` and the other columns that `metamed predict` writes."""

    input: str
    error: str | None = None
    prediction: str | float | None = None
    probability: float | None = None
    probabilities: list[dict[str, str | float]] | None = Field(None, description="The 20 likeliest labels.")
    possible: list[str] | None = Field(None, description="The classes that cannot be ruled out.")
    unusual: bool | None = Field(None, description="If true, the prediction is not to be trusted.")
    doubt: str | None = Field(None, description="Why it is unusual, where columns or terms can be named.")
    explanation: dict[str, Any] | None = Field(None, description="The weightiest `parts`, and any `heat_map`.")
    file: str | None = Field(None, description="A predicted mask, in base 64.")


class PredictResponse(BaseModel):
    answers: list[Answer]
    notes: list[str] = Field(description="How the inputs were read, and what was left out.")


class Label(BaseModel):
    label: str | None = Field(pattern=r"\S", max_length=200, description="Null takes the case's label back.")
    replaces: str | None = Field(None, description="The label that the case has. Any other is not replaced.")
    new_class: bool = Field(False, description="Confirms a label that is none of the classes.")


_FORM = {
    "file": {"type": "array", "items": {"type": "string", "format": "binary"}, "maxItems": MOST_INPUTS},
    "row": {"type": "string", "description": "A JSON object with the fields that go with the files, if any."},
}
_BODY = {
    "multipart/form-data": {"schema": {"type": "object", "properties": _FORM, "required": ["file"]}},
    "application/json": {"schema": Rows.model_json_schema()},
}


def create_app(
    predictor: Predictor,
    token: str,
    summary: Mapping[str, str],
    labelling: Labelling | None = None,
    most_megabytes: float | None = None,
    samples: Sequence[Mapping[str, str]] = (),
    genes: Path | None = None,
) -> FastAPI:
    """An ASGI application.

    Args:
        summary: What the page says of the model, by heading.
        most_megabytes: Of a request. By default 200, or 16 for a predictor that reads sheets.
        samples: Pictures that the page offers to try, each with a `name` and a `data:` `address`.
        genes: HPO's table of genes, by which a gene panel narrows a ranking.
    """
    schema, instance = schema_of(predictor), secrets.token_hex(8)
    megabytes = most_megabytes or (_MOST_FILE_BYTES if schema.takes_files else MOST_TEXT_BYTES) / 1e6
    # Explanations are slow, so they wait in a line of their own.
    predicting, explaining = CapacityLimiter(_AT_ONCE), CapacityLimiter(1)

    async def same_instance(metamed_instance: Annotated[str, Header(include_in_schema=False)] = instance) -> None:
        if metamed_instance != instance:
            raise HTTPException(412, "The server was restarted, and may have another predictor. Reload the page.")

    # The interactive descriptions would fetch their scripts from another host.
    app = FastAPI(title="metamed", version=version("metamed"), description=RESEARCH_ONLY, docs_url=None, redoc_url=None)
    api = APIRouter(prefix="/v1", dependencies=[Depends(HTTPBearer()), Depends(same_instance)])
    app.add_middleware(Guard, token, {*_PAGE_PATHS, "/health", "/openapi.json"}, round(megabytes * 1e6))
    app.add_exception_handler(InputError, lambda _, error: JSONResponse({"detail": str(error)}, 422))
    app.add_exception_handler(
        UnconfirmedError, lambda _, error: JSONResponse({"detail": str(error)} | vars(error), 409)
    )
    app.add_exception_handler(ClientDisconnect, lambda *_: Response(status_code=400))

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @api.get("/model")
    def model() -> dict[str, Any]:
        """What the predictor is for, what a form for it needs, and the limits of a request."""
        expected = predictor.scorer.encoder.expected()
        return {
            "inputs": schema.description,
            "takes_files": schema.takes_files,
            "takes_bags": schema.takes_bags,
            "takes_terms": isinstance(schema, TermsSchema),
            "fields": [{"name": name, "type": kind} | expected.get(name, {}) for name, kind in schema.fields.items()],
            "label_name": predictor.label_name,
            "explains": isinstance(predictor, ScoringPredictor),
            "assumption": presentation.assumption(predictor),
            "summary": summary,
            "instance": instance,
            "labelling": labelling is not None,
            "takes_genes": genes is not None,
            "samples": samples,
            "limits": {"megabytes": megabytes, "inputs": MOST_INPUTS},
        }

    @api.post(
        "/predict", response_model=PredictResponse, openapi_extra={"requestBody": {"required": True, "content": _BODY}}
    )
    async def predict(request: Request, asked: Annotated[Asked, Query()]) -> Response:
        """An answer for each file or row, in order. A bad one has an `error`, and the others are answered."""

        def answer(uploads: list[Upload], rows: list[Row]) -> Response:
            reply = Reply(labelling.predictor if labelling else predictor, asked, genes, uploads, rows)
            content = {"answers": reply.answers, "notes": list(dict.fromkeys(reply.notes))}
            return Response(to_json(content, inf_nan_mode="null"), media_type="application/json")

        limiter = explaining if asked.explain else predicting
        if not has_files(request.headers):
            rows = _parsed(Rows.model_validate_json, await request.body()).rows
            return await to_thread.run_sync(answer, [], rows, limiter=limiter)
        async with request.form(max_files=MOST_INPUTS, max_fields=8) as form:
            parts, row = form.getlist("file"), form.get("row", "{}")
            uploads = [Upload(each.filename or "upload", each.file) for each in parts if not isinstance(each, str)]
            if not uploads or len(uploads) < len(parts) or not isinstance(row, str):
                raise InputError("Send each input as a part called file, with a file name.")
            return await to_thread.run_sync(answer, uploads, [_parsed(_CELLS.validate_json, row)], limiter=limiter)

    if isinstance(schema, TermsSchema) and (ontology := schema.ontology):

        @api.post("/terms")  # Not in the address, which a proxy might log.
        def terms(text: Annotated[str, Body(embed=True, max_length=200)]) -> list[dict[str, str]]:
            """The ontology's terms that a text may be the start of."""
            return [{"id": term, "name": name} for term, name in ontology.completions(text)]

    if labelling:
        api.include_router(_labelling_routes(labelling))
    app.include_router(api)
    mimetypes.add_type("text/javascript", ".js")  # Windows may call it plain text, which a browser would not run.
    # Mounted at "/", the page would also answer every request that the API should refuse or redirect.
    app.routes.extend(Route(path, StaticFiles(directory=_PAGE, html=True)) for path in _PAGE_PATHS)
    return app


def _labelling_routes(labelling: Labelling) -> APIRouter:
    routes = APIRouter(prefix="/labelling")
    routes.get("")(labelling.state)
    routes.post("/readers/{reader}")(labelling.reserve)
    routes.put("/readers/{reader}/{name}")(labelling.hold)
    routes.delete("/readers/{reader}")(labelling.release)
    routes.get("/cases/{name}")(labelling.case)
    routes.post("/cases/{name}/skip")(labelling.skip)

    @routes.get("/cases/{name}/frames/{number}")
    def frame(name: str, number: int) -> str:
        """One frame of a case, as a `data:` address."""
        return labelling.viewer(name).frame(number)

    @routes.get("/cases/{name}/traces")
    def traces(name: str, start: float, seconds: float) -> list[list[float | None]]:
        """Each lead's values over a stretch of a recording, evenly spaced, with null in a gap."""
        return labelling.viewer(name).traces(start, seconds)

    @routes.put("/cases/{name}/label")
    def label(name: str, given: Label) -> str | None:
        """Answers once the label is on the disk, or with the status 409 if the reader must confirm it."""
        return labelling.label(name, **given.model_dump())

    return routes


def _parsed(validate: Callable[[Any], Any], text: str | bytes) -> Any:
    """What a pydantic validator makes of JSON. Its first complaint becomes an `InputError`."""
    try:
        return validate(text)
    except ValidationError as error:
        first = error.errors()[0]
        where = " ".join(map(str, first["loc"][:3])) or "the body"
        raise InputError(
            f'Send files, or JSON such as {{"rows": [{{"age": 61}}]}}. At {where}: {first["msg"]}.'
        ) from None


def server_for(app: FastAPI) -> uvicorn.Server:
    """One that logs no request."""
    return uvicorn.Server(uvicorn.Config(app, access_log=False, log_level="error", lifespan="off", ws="none"))
