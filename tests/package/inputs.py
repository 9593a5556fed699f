"""What the package checks feed to Stoker: a model, and a certificate for loopback."""

import struct
import subprocess


def _varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _number(field, value):
    return bytes([field << 3]) + _varint(value)


def _nested(field, *parts):
    body = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    return bytes([field << 3 | 2]) + _varint(len(body)) + body


def _tensor(field, name, width):
    shape = _nested(2, _nested(1, _number(1, 1)), _nested(1, _number(1, width)))
    return _nested(field, _nested(1, name), _nested(2, _nested(1, _number(1, 1), shape)))


def _product(rows, columns, values):
    """`scores = images × weights`"""
    product = _nested(1, _nested(1, "images"), _nested(1, "weights"), _nested(2, "scores"), _nested(4, "MatMul"))
    weights = _nested(
        5, _number(1, rows), _number(1, columns), _number(2, 1), _nested(8, "weights"), _nested(9, values)
    )
    ends = _tensor(11, "images", rows), _tensor(12, "scores", columns)
    return _number(1, 8) + _nested(7, product, _nested(2, "graph"), weights, *ends) + _nested(8, _number(2, 13))


def onnx(weight):
    """Models differ in their first weight alone."""
    return _product(4, 2, struct.pack("<8f", weight, *range(1, 8)))


def wide_onnx(mib):
    """Its build takes much memory and little time."""
    return _product(256 * mib, 1024, struct.pack("<1024f", *range(1024)) * 256 * mib)


def issue_certificate(folder):
    """Writes ca.pem, and server.pem with server.key."""
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    for flags in [
        "-subj /CN=authority -keyout ca.key -out ca.pem",
        "-subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key"
        " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ]:
        subprocess.run(f"{new} {flags}".split(), cwd=folder, check=True, capture_output=True)
