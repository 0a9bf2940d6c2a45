"""Runs the front on a socket that the launcher has opened."""

import argparse
import socket
import tempfile

from front import glue, s3
from front.router import Router
from front.server import serve
from front.trino import Trino


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--socket", type=int, required=True, help="a listening file descriptor")
    parser.add_argument("--trino-port", type=int, required=True)
    parser.add_argument("--bucket", required=True, help="a bucket to create")
    parser.add_argument("--folder", required=True, help="where moto spills large objects")
    args = parser.parse_args()

    tempfile.tempdir = args.folder
    s3.create_bucket(args.bucket)
    glue.backend().create_database("default", {"Name": "default"})
    serve(socket.socket(fileno=args.socket), Router(Trino(args.trino_port)))


main()
