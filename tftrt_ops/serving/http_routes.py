"""The protocol's routes, as aiohttp applications."""

from typing import Any

from aiohttp import hdrs, web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from tftrt_ops.serving import http_bodies, metrics
from tftrt_ops.serving.refusals import Refusal
from tftrt_ops.serving.service import VERSION, Served, Service

_JSON_LENGTH = "Inference-Header-Content-Length"
_CLOSED = (
    "/v2/{api:(repository|systemsharedmemory|cudasharedmemory|trace)/.*|logging}",
    "/v2/models/{api:(.*/)?stats|.*/trace/setting}",
)


def _json(content: Any, status: int = 200) -> web.Response:
    return web.Response(
        body=http_bodies.dumps(content), status=status, content_type="application/json"
    )


@web.middleware
async def _errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except Refusal as refusal:
        return _json({"error": str(refusal)}, refusal.http_status)
    except web.HTTPError as error:
        return _json({"error": error.reason}, error.status)


async def _healthy(request: web.Request) -> web.Response:
    return web.Response()


async def _closed(request: web.Request) -> web.Response:
    raise web.HTTPForbidden(reason="This server does not offer that API")


def _address(request: web.Request) -> tuple[str, str]:
    return request.match_info["name"], request.match_info.get("version", "")


def _about(model: Served) -> dict[str, str]:
    return {"model_name": model.name, "model_version": VERSION}


class _Routes:
    def __init__(self, service: Service) -> None:
        self._service, self._settings = service, service.settings

    def _model(self, request: web.Request) -> Served:
        return self._service.find(*_address(request))

    async def _body(self, request: web.Request) -> bytes:
        """aiohttp counts the bytes as it receives and decompresses them."""
        try:
            body: bytes = await request.read()
        except web.HTTPRequestEntityTooLarge:
            limit = self._settings.max_request_mib
            raise Refusal(f"The request is too large. The limit is {limit} MiB.") from None
        except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
            raise Refusal("The body is cut short, or not encoded as its headers say.") from None
        return body

    async def server_metadata(self, request: web.Request) -> web.Response:
        return _json(self._service.metadata)

    async def metadata(self, request: web.Request) -> web.Response:
        return _json(self._model(request).metadata())

    async def config(self, request: web.Request) -> web.Response:
        return _json(self._model(request).config())

    async def ready(self, request: web.Request) -> web.Response:
        if not self._service.has(*_address(request)):
            raise Refusal("There is no such model.")
        return web.Response()

    def _read_inference(
        self, body: bytes, length: str | None, model: Served
    ) -> http_bodies.Inference:
        if length == "0":
            given = http_bodies.read_raw(body, model.inputs)
            return http_bodies.Inference("", given, {}, model.outputs)
        if length and not (length.isdecimal() and len(length) < 20 and int(length) <= len(body)):
            raise Refusal(f"{_JSON_LENGTH} must be from 0 to the body's {len(body)} bytes.")
        end = int(length) if length else len(body)
        parsed = http_bodies.parse(body[:end], self._settings.max_parsed_bytes)
        return http_bodies.read_inference(parsed, memoryview(body)[end:], model.outputs)

    async def infer(self, request: web.Request) -> web.Response:
        model = self._model(request)
        length = request.headers.get(_JSON_LENGTH)
        asked = self._read_inference(await self._body(request), length, model)
        outputs = await model.infer(asked.given, asked.wanted)
        about = {"id": asked.id, **_about(model)} if asked.id else _about(model)
        body, end = http_bodies.write_inference(about, outputs, asked.binary)
        response = web.Response(
            body=body,
            headers={_JSON_LENGTH: str(end)} if end else None,
            content_type="application/octet-stream" if end else "application/json",
        )
        if hdrs.ACCEPT_ENCODING in request.headers:
            response.enable_compression()
        return response

    async def generate(self, request: web.Request) -> web.Response:
        model = self._model(request)
        parsed = http_bodies.parse(await self._body(request), self._settings.max_parsed_bytes)
        outputs = await model.infer(http_bodies.read_generation(parsed, model.inputs), {})
        body = http_bodies.write_generation(_about(model), outputs)
        if request.path.endswith("_stream"):
            return web.Response(body=b"data: " + body + b"\n\n", content_type="text/event-stream")
        return web.Response(body=body, content_type="application/json")


def application(service: Service) -> web.Application:
    app = web.Application(
        middlewares=[_errors_as_json], client_max_size=service.settings.max_message_bytes
    )
    routes = _Routes(service)
    models = ("/v2/models/{name}", "/v2/models/{name}/versions/{version}")
    app.add_routes(
        [
            *(web.post(f"{model}/infer", routes.infer) for model in models),
            *(web.route("*", path, _closed) for path in _CLOSED),
            web.get("/v2", routes.server_metadata),
            web.get("/v2/health/{check:live|ready}", _healthy),
        ]
    )
    for model in models:
        app.router.add_get(model, routes.metadata)
        app.router.add_get(f"{model}/config", routes.config)
        app.router.add_get(f"{model}/ready", routes.ready)
        app.router.add_post(model + "/{form:generate|generate_stream}", routes.generate)
    return app


def metrics_application(service: Service) -> web.Application:
    async def page(request: web.Request) -> web.Response:
        counts = {name: model.counts for name, model in service.models.items()}
        return web.Response(text=metrics.page(counts))

    app = web.Application()
    app.router.add_get("/metrics{slash:/?}", page)
    return app
