"""The routes."""

import asyncio
import json
import logging
import time
from collections.abc import AsyncIterator, Iterable
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.responses import StreamingResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import ValidationError
from pydantic_core import from_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from gqa_compiler.generation.defaults import OPEN_ENDED_TOKENS
from gqa_compiler.generation.generator import TextGenerator
from gqa_compiler.generation.sampling import Sampling
from gqa_compiler.server import limits
from gqa_compiler.server.access import Access
from gqa_compiler.server.answers import Answer, ChatAnswer, TextAnswer
from gqa_compiler.server.errors import ApiError, as_api_error
from gqa_compiler.server.job import Job
from gqa_compiler.server.metrics import Metrics
from gqa_compiler.server.parameters import ChatParameters, Object, Parameters, TextParameters
from gqa_compiler.support.errors import GqaError

OPENAI_SAMPLING = Sampling(temperature=1)
_GONE = 499  # for the log alone, since the client has left
_log = logging.getLogger("uvicorn.error")


def create_app(
    generator: TextGenerator,
    name: str,
    *,
    api_key: str | None = None,
    loopback_only: bool = True,
    sampling: Sampling = OPENAI_SAMPLING,
    max_replies: int = limits.MAX_REPLIES,
    max_body_bytes: int = limits.MAX_BODY_BYTES,
) -> FastAPI:
    """An ASGI application that serves `generator` as the model `name`."""
    access, metrics = Access(api_key, loopback_only), Metrics(generator)
    model = {"id": name, "object": "model", "created": int(time.time()), "owned_by": "gqac"}
    model["max_model_len"] = generator.context_length
    places: dict[Job, int] = {}

    def take_places(job: Job, count: int) -> None:
        if count > max_replies:
            raise ApiError(400, f"The server's limit is {max_replies} replies at a time.")
        if sum(places.values()) - places.get(job, 0) + count > max_replies:
            message = f"The queue is full: the limit is {max_replies} replies at a time."
            raise ApiError(429, message, "queue_full")
        places[job] = count

    async def new_job() -> AsyncIterator[Job]:
        """It is closed once the response has been sent, or cannot be."""
        take_places(job := Job(), 1)
        try:
            yield job
        finally:
            del places[job]
            job.close()
            metrics.record(job.completions)

    async def check_access(request: Request) -> None:
        access.check(request.headers)

    def check_name(asked: str | None) -> None:
        if asked not in (None, name):
            message = f"This server has the model {name!r}, not {asked!r:.80}."
            raise ApiError(404, message, "model_not_found", "model")

    def counted(error: ApiError) -> Object:
        metrics.errors.labels(error.status).inc()
        return error.body()

    def failure(error: Exception) -> ApiError:
        """Of a request that had been accepted."""
        if isinstance(error, GqaError):
            _log.error("A reply failed: %s", error)
            return ApiError(500, str(error), "generation_failed")
        _log.error("A reply failed.", exc_info=error)
        return as_api_error(error)

    async def events(job: Job, answer: Answer) -> AsyncIterator[str]:
        try:
            if first := answer.first_chunks():
                yield _events(first)
            async for updates in job.updates():
                if chunks := [chunk for update in updates for chunk in answer.chunks(*update)]:
                    yield _events(chunks)
            yield _events(answer.last_chunks(job.completions)) + "data: [DONE]\n\n"
        except Exception as error:  # the status has been sent
            yield _events([counted(failure(error))])

    async def reply(request: Request, job: Job, asked: Parameters, answer: Answer) -> Response:
        check_name(asked.model)
        choices = asked.choices(sampling, generator.context_length or OPEN_ENDED_TOKENS)
        take_places(job, len(choices))
        await job.start(generator, choices)
        if asked.stream:
            headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
            return StreamingResponse(events(job, answer), 200, headers, "text/event-stream")
        watcher = asyncio.create_task(_close_on_disconnect(request, job))
        try:
            await job.wait()
        except GqaError as error:
            raise failure(error) from error
        finally:
            watcher.cancel()
        return Response(None, _GONE) if job.is_closed else _json(answer.whole(job.completions))

    routes = APIRouter(dependencies=[Depends(check_access)])

    @routes.post("/v1/chat/completions")
    async def chat(request: Request, job: Annotated[Job, Depends(new_job)]) -> Response:
        asked = ChatParameters.model_validate(await _read_json(request, max_body_bytes))
        return await reply(request, job, asked, ChatAnswer(asked, name, generator.token_bytes))

    @routes.post("/v1/completions")
    async def complete(request: Request, job: Annotated[Job, Depends(new_job)]) -> Response:
        asked = TextParameters.model_validate(await _read_json(request, max_body_bytes))
        return await reply(request, job, asked, TextAnswer(asked, name, generator.token_bytes))

    @routes.get("/v1/models")
    async def list_models() -> Response:
        return _json({"object": "list", "data": [model]})

    @routes.get("/v1/models/{asked:path}")
    async def one_model(asked: str) -> Response:
        check_name(asked)
        return _json(model)

    @routes.get("/metrics")
    async def read_metrics() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def refuse(request: Request, cause: Exception) -> Response:
        error = as_api_error(cause)
        cause.__traceback__ = None  # its frames hold the body, in a cycle
        return _json(counted(error), error.status, error.headers)

    handled = (ApiError, GqaError, ValidationError, HTTPException, Exception)
    app = FastAPI(openapi_url=None, exception_handlers=dict.fromkeys(handled, refuse))
    app.include_router(routes)

    @app.get("/health")
    async def health() -> Response:
        return _json({"status": "ok"})

    return app


async def _read_json(request: Request, limit: int) -> object:
    """Forms, which any web page can send, have another type."""
    kind = request.headers.get("content-type", "").partition(";")[0]
    if kind.strip().lower() != "application/json":
        raise ApiError(415, "Send the body with `Content-Type: application/json`.")
    body, size = bytearray(), int(request.headers.get("content-length", 0))
    try:
        async with asyncio.timeout(limits.BODY_SECONDS):
            pieces = request.stream()
            while max(size, len(body)) <= limit and (piece := await anext(pieces, None)):
                body += piece
    except TimeoutError:
        raise ApiError(408, f"The body took more than {limits.BODY_SECONDS} seconds.") from None
    except ClientDisconnect:
        raise ApiError(_GONE, "The body was cut off.") from None
    if max(size, len(body)) > limit:
        raise ApiError(413, f"The body is over the limit of {limit:,} bytes.", "request_too_large")
    try:
        return from_json(body.decode("utf-8-sig"), allow_inf_nan=False)
    except ValueError as error:
        raise ApiError(400, f"The body is not valid JSON: {error}") from None


async def _close_on_disconnect(request: Request, job: Job) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    job.close()


def _json(content: Object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(json.dumps(content), status, headers, "application/json")


def _events(chunks: Iterable[Object]) -> str:
    """In ASCII, since some clients also end a line at Unicode's separators."""
    return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
