"""A worker process: `python -m csilink_gnb.decoding.worker SOCKET_FD CONFIG_JSON`.

Its first message is None once it is ready, or else the error that prevents its start.
"""

import gc
import json
import logging
import os
import pickle
import signal
import socket
import sys
import threading
from contextlib import suppress

from csilink.codecs.plugins import load_plugins
from csilink.codecs.warm import warm_up_decoders
from csilink.errors import CsilinkError
from csilink_gnb.decoding.decoder import Decoder
from csilink_gnb.decoding.messages import FRAME_HEADER, WorkerConfig, pack_frame
from csilink_gnb.errors import to_stream_error


def _exit_with_parent() -> None:
    """Exit once the parent's end of standard input closes, even in the middle of a request."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def _serve_requests(connection: socket.socket, config: WorkerConfig) -> None:
    def send_reply(reply: object) -> None:
        connection.sendall(b"".join(pack_frame(reply)))

    try:
        load_plugins(config.plugin_paths)
        decoder = Decoder(config)
        warm_up_decoders()
    except CsilinkError as error:
        send_reply(to_stream_error(error))
        return
    gc.freeze()  # so that collections skip the libraries' objects
    send_reply(None)
    with connection.makefile("rb") as file:
        while header := file.read(FRAME_HEADER.size):
            [length] = FRAME_HEADER.unpack(header)
            send_reply(decoder.handle_request(pickle.loads(file.read(length))))


def main() -> None:
    """Serve requests until the parent closes the socket."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with (
        suppress(ConnectionError, pickle.UnpicklingError, EOFError),  # the parent was killed
        socket.socket(fileno=int(sys.argv[1])) as connection,
    ):
        _serve_requests(connection, WorkerConfig(*json.loads(sys.argv[2])))


if __name__ == "__main__":
    main()
