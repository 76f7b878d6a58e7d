"""A stand-in for Amazon MSK's IAM port on loopback: it answers the login itself, and passes the rest to the broker."""

import contextlib
import json
import socket
import socketserver
import ssl
import struct

from tests.support.background import InBackground

_HANDSHAKE, _AUTHENTICATE = 17, 36


class IamPort(InBackground, socketserver.ThreadingTCPServer):
    """`logins` holds what each client presented."""

    daemon_threads = True

    def __init__(self, broker):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.broker_port, self.port, self.logins = broker.ports["PLAINTEXT"], self.server_address[1], []
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(broker.certificate, broker.key)


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        with (
            contextlib.suppress(OSError),
            self.server.tls.wrap_socket(self.request, server_side=True) as client,
            socket.create_connection(("127.0.0.1", self.server.broker_port)) as broker,
            client.makefile("rb") as requests,
            broker.makefile("rb") as answers,
        ):
            while request := _receive(requests):
                client.sendall(_sized(self._answer(request, broker, answers)))

    def _answer(self, request, broker, answers):
        (api, version), number = struct.unpack(">hh", request[:4]), request[4:8]
        if api == _HANDSHAKE:
            return number + struct.pack(">hih", 0, 1, 11) + b"AWS_MSK_IAM"
        if api == _AUTHENTICATE:
            self.server.logins.append(json.loads(request[request.index(b'{"') : request.rindex(b"}") + 1]))
            # No error, no message, the bytes "{}" and no limit to the session. From version 2, lengths are compact.
            return number + (b"\0\0\0\0\3{}" + bytes(9) if version >= 2 else b"\0\0\xff\xff\0\0\0\2{}" + bytes(8))
        broker.sendall(_sized(request))
        theirs, ours = (b"127.0.0.1" + port.to_bytes(4) for port in (self.server.broker_port, self.server.port))
        return _receive(answers).replace(theirs, ours)


def _receive(stream):
    return stream.read(int.from_bytes(stream.read(4)))


def _sized(message):
    return len(message).to_bytes(4) + message
