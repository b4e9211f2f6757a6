"""The main process's handle on one worker process."""

import asyncio
import json
import os
import pickle
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from csilink_gnb.decoding.messages import FRAME_HEADER, Request, WorkerConfig, pack_frame
from csilink_gnb.errors import StreamError

type ReplyHandler = Callable[[Any], None]

_SOCKET_BUFFER_BYTES = 4 << 20


class WorkerExitError(StreamError):
    """A worker process ended before it had answered a request."""

    def __init__(self, exit_status: int) -> None:
        super().__init__("UNAVAILABLE", f"a worker of the gNB exited with status {exit_status}")


class WorkerProcess:
    """Sends requests, and passes each reply to its handler, in order.

    A handler gets a `StreamError` if its request failed or if the process exited.

    Attributes:
        startup: Completes with None once the process is ready, or with the error that ended it.
    """

    def __init__(self, config: WorkerConfig, niceness: int = 0) -> None:
        own_socket, worker_socket = socket.socketpair()
        for endpoint in (own_socket, worker_socket):
            with suppress(OSError):
                endpoint.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER_BYTES)
        arguments = [str(worker_socket.fileno()), json.dumps(config)]
        with worker_socket:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "csilink_gnb.decoding.worker", *arguments],
                stdin=subprocess.PIPE,
                stdout=sys.stderr,
                pass_fds=[worker_socket.fileno()],
                process_group=0,  # so that Ctrl-C in a terminal reaches only the main process
            )
        self.pid = self._process.pid
        with suppress(OSError):
            own_niceness = os.getpriority(os.PRIO_PROCESS, 0)
            os.setpriority(os.PRIO_PROCESS, self.pid, own_niceness + niceness)
        self.startup: asyncio.Future[StreamError | None] = asyncio.Future()
        self._socket = own_socket
        self._writer: asyncio.StreamWriter | None = None
        self._handlers: deque[ReplyHandler] = deque([self.startup.set_result])
        self._exit_error: WorkerExitError | None = None

    @property
    def is_ready(self) -> bool:
        """Whether the process takes requests."""
        return self.startup.done() and not self.startup.result() and not self._exit_error

    def send_request(self, request: Request, handle_reply: ReplyHandler) -> None:
        """Send a request to a process that has become ready."""
        assert self._writer
        if self._exit_error:
            handle_reply(self._exit_error)
            return
        self._handlers.append(handle_reply)
        if not self._writer.is_closing():
            self._writer.writelines(pack_frame(request))

    async def read_replies(self) -> WorkerExitError:
        """Dispatch replies until the process exits. Cancellation kills the process."""
        try:
            reader, self._writer = await asyncio.open_unix_connection(
                sock=self._socket, limit=_SOCKET_BUFFER_BYTES
            )
            with suppress(asyncio.IncompleteReadError, ConnectionError):
                while True:
                    [length] = FRAME_HEADER.unpack(await reader.readexactly(FRAME_HEADER.size))
                    reply = pickle.loads(await reader.readexactly(length))
                    self._handlers.popleft()(reply)
        finally:
            self.kill_process()
            self._exit_error = WorkerExitError(self._process.returncode)
            if self._writer:
                self._writer.close()
            while self._handlers:
                self._handlers.popleft()(self._exit_error)
        return self._exit_error

    def kill_process(self) -> None:
        """End the process. It holds nothing that the UEs cannot send again."""
        self._process.kill()
        self._process.communicate()
