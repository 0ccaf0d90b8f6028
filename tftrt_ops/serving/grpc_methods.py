"""The protocol's gRPC methods, as a grpcio server. Its messages come from tritonclient."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import grpc
from tritonclient.grpc import service_pb2 as pb

from tftrt_ops.serving import grpc_messages, tensors
from tftrt_ops.serving.refusals import Refusal
from tftrt_ops.serving.service import VERSION, Service

_AHEAD_IN_A_STREAM = 256
_CONTENTS = {
    "BOOL": "bool",
    "BYTES": "bytes",
    "FP32": "fp32",
    "FP64": "fp64",
    "INT64": "int64",
    "UINT64": "uint64",
    **{f"{sign.upper()}{bits}": sign for sign in ("int", "uint") for bits in (8, 16, 32)},
}


def _given(request: Any, expected: int) -> list[tensors.Given]:
    """One input too many is enough to have the request refused."""
    raws = request.raw_input_contents
    if raws and len(raws) != len(request.inputs):
        raise Refusal(f"There are {len(request.inputs)} inputs and {len(raws)} raw contents.")

    def data(index: int, tensor: Any) -> Any:
        if raws:
            return memoryview(raws[index])
        field = _CONTENTS.get(tensor.datatype)
        return getattr(tensor.contents, f"{field}_contents") if field else ()

    return [
        tensors.Given(tensor.name, tensor.datatype, tensor.shape, data(index, tensor))
        for index, tensor in enumerate(request.inputs[: expected + 1])
    ]


def _classes(output: Any) -> int:
    asked = output.parameters.get("classification")
    return 0 if asked is None else int(asked.int64_param)


class _Methods:
    def __init__(self, service: Service) -> None:
        self._service = service

    def _parse(self, kind: Any, data: bytes) -> Any:
        return grpc_messages.parse(kind, data, self._service.settings.max_parsed_bytes)

    def _unary(self, answer: Callable[[bytes], Awaitable[Any]]) -> Any:
        async def handle(data: bytes, context: Any) -> Any:
            try:
                return (await answer(data)).SerializeToString()
            except Refusal as refusal:
                # Not `abort`, whose exception would keep the request until garbage is collected.
                context.set_code(refusal.grpc_status)
                context.set_details(str(refusal)[:2000])  # Clients refuse long trailers.
                return b""

        return grpc.unary_unary_rpc_method_handler(handle)

    def _query(self, method: str, fields: Callable[[Any], dict[str, Any]]) -> Any:
        async def answer(data: bytes) -> Any:
            request = self._parse(getattr(pb, f"{method}Request"), data)
            return getattr(pb, f"{method}Response")(**fields(request))

        return self._unary(answer)

    def handlers(self) -> dict[str, Any]:
        service = self._service
        queries: dict[str, Callable[[Any], dict[str, Any]]] = {
            "ServerLive": lambda _: {"live": True},
            "ServerReady": lambda _: {"ready": True},
            "ServerMetadata": lambda _: service.metadata,
            "ModelReady": lambda r: {"ready": service.has(r.name, r.version)},
            "ModelMetadata": lambda r: service.find(r.name, r.version).metadata(),
            "ModelConfig": lambda r: {"config": service.find(r.name, r.version).config()},
        }
        return {
            **{method: self._query(method, fields) for method, fields in queries.items()},
            "ModelInfer": self._unary(lambda d: self._infer(self._parse(pb.ModelInferRequest, d))),
            "ModelStreamInfer": grpc.stream_stream_rpc_method_handler(self._stream),
        }

    async def _infer(self, request: Any) -> Any:
        model = self._service.find(request.model_name, request.model_version)
        wanted = {output.name: _classes(output) for output in request.outputs}
        response = pb.ModelInferResponse(
            model_name=model.name, model_version=VERSION, id=request.id
        )
        for name, array in (await model.infer(_given(request, len(model.inputs)), wanted)).items():
            datatype = tensors.DATATYPES[array.dtype]
            response.outputs.add(name=name, datatype=datatype, shape=array.shape)
            response.raw_output_contents.append(tensors.to_raw(array))
        return response

    async def _streamed(self, data: bytes) -> Any:
        """A refusal does not end the stream."""
        response = pb.ModelStreamInferResponse()
        try:
            request = self._parse(pb.ModelInferRequest, data)
            response.infer_response.id = request.id
            response.infer_response.CopyFrom(await self._infer(request))
        except Refusal as refusal:
            response.error_message = str(refusal)
        response.infer_response.parameters["triton_final_response"].bool_param = True
        return response.SerializeToString()

    async def _stream(self, messages: AsyncIterator[bytes], context: Any) -> AsyncIterator[bytes]:
        answers: asyncio.Queue[asyncio.Task[bytes] | None] = asyncio.Queue()
        most_bytes = self._service.settings.max_message_bytes

        async def read() -> None:
            """Reads ahead, so that a stream's requests can be joined, but only so far."""
            count = size = 0
            try:
                async for data in messages:
                    answers.put_nowait(asyncio.create_task(self._streamed(data)))
                    count, size = count + 1, size + len(data)
                    if count >= _AHEAD_IN_A_STREAM or size >= most_bytes:
                        await answers.join()
                        count = size = 0
            finally:
                answers.put_nowait(None)

        reader = asyncio.create_task(read())
        context.add_done_callback(lambda _: reader.cancel())
        while answer := await answers.get():
            yield await answer
            answers.task_done()


async def _health(data: bytes, context: Any) -> bytes:
    return b"\x08\x01"  # A HealthCheckResponse whose status is SERVING.


def server(service: Service) -> Any:
    settings = service.settings
    services = {
        "inference.GRPCInferenceService": _Methods(service).handlers(),
        "grpc.health.v1.Health": {"Check": grpc.unary_unary_rpc_method_handler(_health)},
    }
    made = grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler(*each) for each in services.items()],
        options=[
            ("grpc.max_receive_message_length", settings.max_message_bytes),
            ("grpc.so_reuseport", 0),
        ],
    )
    made.add_insecure_port(f"{settings.host}:{settings.grpc_port}")
    return made
