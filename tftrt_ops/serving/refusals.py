"""Why a request gets no answer. Each class has its status in both protocols."""

import grpc


class Refusal(Exception):
    """The request is at fault. The text is for the client."""

    http_status, grpc_status = 400, grpc.StatusCode.INVALID_ARGUMENT


class UnknownModel(Refusal):
    http_status, grpc_status = 404, grpc.StatusCode.NOT_FOUND


class Overloaded(Refusal):
    http_status, grpc_status = 503, grpc.StatusCode.UNAVAILABLE


class ServerFault(Refusal):
    http_status, grpc_status = 500, grpc.StatusCode.INTERNAL
