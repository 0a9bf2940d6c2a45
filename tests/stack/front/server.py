"""HTTP/1.1 with keep-alive, which moto's own server lacks."""

import io
import socket
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from front.wire import Reply, Request

# No reply means that the connection is dropped.
App = Callable[[Request], Reply | None]


def serve(listener: socket.socket, app: App) -> None:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self) -> None:
            with suppress(ConnectionError):  # tests kill their clients on purpose
                super().handle()

        def answer(self) -> None:
            headers = {name.lower(): value for name, value in self.headers.items()}
            body = _read_body(self.rfile, headers)
            reply = app(Request(self.command, self.path, headers, body))
            if reply is None:
                self.close_connection = True
                return
            if self.command != "HEAD" or "content-length" not in reply.headers:
                reply.headers["content-length"] = str(len(reply.body))
            self.send_response_only(reply.status)
            for name, value in ({"date": self.date_time_string()} | reply.headers).items():
                self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(reply.body)

        do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = answer  # noqa: N815

    server = ThreadingHTTPServer(listener.getsockname(), Handler, bind_and_activate=False)
    server.socket = listener
    server.serve_forever()


def _read_body(stream: io.BufferedIOBase, headers: dict[str, str]) -> bytes:
    """Undoes HTTP's chunking and then S3's, so that the rest of the front sees plain bodies."""
    if headers.pop("transfer-encoding", "") == "chunked":
        body = _read_chunks(stream, headers)
    else:
        body = _read_exactly(stream, int(headers.get("content-length", 0)))
    if headers.get("x-amz-content-sha256", "").startswith("STREAMING-"):
        body = _read_chunks(io.BytesIO(body), headers)
        headers["x-amz-content-sha256"] = "UNSIGNED-PAYLOAD"
        for name in ("content-encoding", "x-amz-trailer", "x-amz-decoded-content-length"):
            headers.pop(name, None)
    headers["content-length"] = str(len(body))
    return body


def _read_chunks(stream: io.BufferedIOBase, headers: dict[str, str]) -> bytes:
    chunks: list[bytes] = []
    while line := stream.readline():
        size = int(line.partition(b";")[0], 16)
        if size == 0:
            while trailer := stream.readline().strip():
                name, _, value = trailer.decode().partition(":")
                headers[name.lower()] = value.strip()
            return b"".join(chunks)
        chunks.append(_read_exactly(stream, size))
        stream.readline()
    raise ConnectionAbortedError


def _read_exactly(stream: io.BufferedIOBase, size: int) -> bytes:
    """A client killed in mid-upload must leave no partial object."""
    data = stream.read(size)
    if len(data) < size:
        raise ConnectionAbortedError
    return data
