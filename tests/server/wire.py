"""A client that shows replies exactly as they are on the wire, types and error texts included."""

import socket


class Status(str):
    pass


class Error(str):
    pass


def pack(*words):
    encoded = [word if isinstance(word, bytes) else str(word).encode() for word in words]
    return b"*%d\r\n" % len(encoded) + b"".join(b"$%d\r\n%b\r\n" % (len(word), word) for word in encoded)


class Wire:
    """`wire("SET", "a", 1)` sends a request and returns its reply. A closed connection is EOFError."""

    def __init__(self, port, *credentials, timeout=30):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._file = self.socket.makefile("rb")
        if credentials:
            assert self("AUTH", *credentials) == "OK"

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._file.close()
        self.socket.close()

    def __call__(self, *words):
        self.socket.sendall(pack(*words))
        return self.read()

    def pipeline(self, requests):
        self.socket.sendall(b"".join(pack(*request) for request in requests))
        return [self.read() for _ in requests]

    def read(self):
        """The two nils of RESP2 are told apart: the nil array is `...`."""
        try:
            line = self._file.readline()
        except ConnectionResetError:
            line = b""
        if not line:
            raise EOFError
        kind, text = line[:1], line[1:-2]
        if kind in b"+-":
            return (Status if kind == b"+" else Error)(text.decode(errors="replace"))
        if kind == b"_":
            return None
        number = int(text)
        if kind == b":":
            return number
        if number < 0:
            return None if kind == b"$" else ...
        if kind == b"$":
            return self._file.read(number + 2)[:-2]
        if kind == b"%":
            return dict((self.read(), self.read()) for _ in range(number))  # noqa: C402
        assert kind == b"*", line
        return [self.read() for _ in range(number)]

    def read_to_end(self):
        replies = []
        try:
            while True:
                replies.append(self.read())
        except EOFError:
            return replies
