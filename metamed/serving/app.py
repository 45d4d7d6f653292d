"""The server's routes."""

from collections.abc import Callable, Mapping
from importlib.metadata import version
from importlib.resources import files
from typing import Annotated, Any

import uvicorn
from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Body, Depends, FastAPI, HTTPException, Query, Request
from fastapi.responses import JSONResponse, Response
from fastapi.security import HTTPBearer
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from metamed.adaptation.predictor import Predictor
from metamed.adaptation.presentation import assumption
from metamed.analysis.summary import RESEARCH_ONLY
from metamed.serving.answers import Asking
from metamed.serving.guard import Guard
from metamed.serving.labelling import Labelling
from metamed.serving.uploads import MOST_INPUTS, Row, Upload, schema_of
from tasksets.common.errors import InputError

_PAGE = {
    "/": ("page.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_AT_ONCE = 2  # Requests that are decoded at a time, which bounds the memory. Each uses all the cores.
_MOST_JSON = 16_000_000
Cells = dict[str, str | float | bool | list[str] | None]


class Rows(BaseModel):
    rows: list[Cells] = Field(min_length=1, max_length=MOST_INPUTS, description="Each has the model's fields.")


class Answer(BaseModel):
    """Has an `error`, or else a `prediction` and the other columns that `metamed predict` writes."""

    model_config = ConfigDict(extra="allow")
    input: str
    error: str | None = None
    prediction: str | float | None = None
    probability: float | None = None
    probabilities: list[dict[str, str | float]] | None = Field(None, description="The 20 likeliest labels.")
    possible: list[str] | None = Field(None, description="The classes that cannot be ruled out.")
    unusual: bool | None = Field(None, description="If true, the prediction is not to be trusted.")
    explanation: dict[str, Any] | None = Field(None, description="The weightiest `parts`, and any `heat_map`.")
    file: str | None = Field(None, description="A predicted mask, in base 64.")


class Answers(BaseModel):
    answers: list[Answer]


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
    most_megabytes: float = 200,
) -> FastAPI:
    """An ASGI application. `summary` is what the page says of the model, by heading."""
    schema, limiter = schema_of(predictor), CapacityLimiter(_AT_ONCE)
    # The interactive descriptions would fetch their scripts from another host.
    app = FastAPI(title="metamed", version=version("metamed"), description=RESEARCH_ONLY, docs_url=None, redoc_url=None)
    api = APIRouter(prefix="/v1", dependencies=[Depends(HTTPBearer())])
    app.add_middleware(Guard, token, frozenset({*_PAGE, "/health", "/openapi.json"}), round(most_megabytes * 1e6))
    app.add_exception_handler(InputError, lambda _, error: JSONResponse({"detail": str(error)}, 422))
    for path, (name, media_type) in _PAGE.items():
        app.get(path, include_in_schema=False)(_constant(files(__package__).joinpath(name).read_bytes(), media_type))

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @api.get("/model")
    async def model() -> dict[str, Any]:
        """What the predictor is for, what it takes, and the limits of a request."""
        return {
            "summary": summary,
            "inputs": schema.description,
            "takes_files": schema.takes_files,
            "fields": [{"name": name, "type": kind} for name, kind in schema.fields.items()],
            "categories": getattr(getattr(predictor.scorer.encoder, "metadata", None), "categories", {}),
            "explains": hasattr(predictor, "explain"),
            "assumption": assumption(predictor),
            "labelling": labelling is not None,
            "limits": {"megabytes": most_megabytes, "inputs": MOST_INPUTS},
        }

    @api.post("/predict", response_model=Answers, openapi_extra={"requestBody": {"required": True, "content": _BODY}})
    async def predict(
        request: Request,
        coverage: Annotated[float, Query(gt=0, lt=1, description="Of the possible classes, or an interval.")] = 0.9,
        explain: Annotated[bool, Query(description="Add what speaks for each answer. It takes longer.")] = False,
        together: Annotated[bool, Query(description="All the files or rows are one input, such as a series.")] = False,
    ) -> Response:
        """An answer for each file or row, in order. A bad one has an `error`, and the others are answered."""

        def answer(uploads: list[Upload], rows: list[Row]) -> Response:
            asking = Asking(labelling.predictor if labelling else predictor, coverage, explain, together)
            return JSONResponse({"answers": asking.answers(uploads, rows)})

        if not request.headers.get("content-type", "").startswith("multipart/"):
            return await to_thread.run_sync(answer, [], _parsed(Rows, await request.body()).rows, limiter=limiter)
        async with request.form(max_files=MOST_INPUTS, max_fields=8) as form:
            parts, row = form.getlist("file"), form.get("row", "{}")
            uploads = [Upload(each.filename or "upload", each.file) for each in parts if not isinstance(each, str)]
            if not uploads or len(uploads) < len(parts) or not isinstance(row, str):
                raise InputError("Send each input as a part called file, with a file name.")
            return await to_thread.run_sync(answer, uploads, [_parsed(Cells, row)], limiter=limiter)

    if labelling:
        api.include_router(_labelling_routes(labelling))
    app.include_router(api)
    return app


def _labelling_routes(labelling: Labelling) -> APIRouter:
    routes = APIRouter(prefix="/labelling")
    routes.get("")(labelling.state)
    routes.get("/cases/{name}")(labelling.case)
    routes.post("/cases/{name}/skip")(labelling.skip)
    routes.post("/undo")(labelling.undo)

    @routes.put("/cases/{name}/label")
    def label(name: str, label: Annotated[str, Body(embed=True, pattern=r"\S", max_length=200)]) -> str:
        """Answers once the label is on the disk."""
        return labelling.label(name, label)

    return routes


def _constant(content: bytes, media_type: str) -> Callable[[], Response]:
    return lambda: Response(content, media_type=media_type)


_ADAPTERS: dict[Any, TypeAdapter[Any]] = {shape: TypeAdapter(shape) for shape in (Rows, Cells)}


def _parsed(shape: Any, text: str | bytes) -> Any:
    if len(text) > _MOST_JSON:
        raise HTTPException(413, f"JSON may have {_MOST_JSON / 1e6:g} MB. Send fewer rows.")
    try:
        return _ADAPTERS[shape].validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        where = " ".join(map(str, first["loc"][:3])) or "the body"
        raise InputError(
            f'Send files, or JSON such as {{"rows": [{{"age": 61}}]}}. At {where}: {first["msg"]}.'
        ) from None


def server_for(app: FastAPI) -> uvicorn.Server:
    """One that logs no request."""
    return uvicorn.Server(uvicorn.Config(app, access_log=False, log_level="error", lifespan="off", ws="none"))
