"""What a packet of H.264, HEVC (both Annex B) or AV1 says about itself, read without decoding it.

A packet is a series of units: headers, and the slices or frames that make up its picture. H.264 and HEVC call them
NAL units, and put a start code before each. AV1 calls them OBUs, and gives each a size.
"""

from collections.abc import Iterator
from typing import NamedTuple

START = b"\0\0\1"


class Headers(NamedTuple):
    """A keyframe's codec, by FFmpeg's name, and its parameter sets. Equal headers mean one kind of stream."""

    codec: str
    data: bytes


class _Syntax(NamedTuple):
    """A codec's NAL units: where the type lies in the first byte, where the body starts, and what the types mean."""

    shift: int
    mask: int
    body_offset: int
    headers: tuple[int, ...]
    keyframes: range
    slices: range


_NAL = {
    "h264": _Syntax(shift=0, mask=31, body_offset=1, headers=(7, 8), keyframes=range(5, 6), slices=range(1, 6)),
    "hevc": _Syntax(shift=1, mask=63, body_offset=2, headers=(32, 33, 34), keyframes=range(16, 22), slices=range(32)),
}
#: A slice's type lies within this many bytes of its unit.
_SLICE_START_BYTES = 8
_H264_SLICE_TYPES = 5  # The types from here on repeat the first.
_H264_B_SLICE = 1
_HEVC_B_SLICE = 0
#: The units of pictures that are shown before the keyframe that they follow.
_HEVC_LEADING = range(6, 10)

# The bits of an OBU's first byte.
_OBU_RESERVED = 0b1000_0001
_OBU_TYPE = 0b0111_1000
_OBU_HAS_EXTENSION = 0b0000_0100
_OBU_HAS_SIZE = 0b0000_0010
_OBU_SEQUENCE = 1
_OBU_FRAMES = (3, 6)
# A frame's body starts with show_existing_frame, frame_type (two bits, 0 for a keyframe) and show_frame.
_AV1_SHOWS_PICTURE = 0b1001_0000
_AV1_SHOWN_KEYFRAME = 0b0001
_LEB128_MOST_BYTES = 8


def is_annex_b(packet: bytes) -> bool:
    """Say whether the bytes start as a packet of H.264 or HEVC does."""
    return packet.startswith((START, b"\0" + START))


def keyframe_headers(packet: bytes) -> Headers | None:
    """Return the headers of a packet that decodes by itself, or None for any other bytes."""
    if not is_annex_b(packet):
        return _av1_headers(packet)
    # The codecs cannot be confused: each one's first header is a type that the other's streams never hold.
    return _nal_headers(packet, "h264") or _nal_headers(packet, "hevc")


def check_framing(packet: bytes) -> None:
    """Raise ValueError unless the bytes are laid out as a packet of one of the codecs."""
    if is_annex_b(packet):
        return
    kinds = {kind for kind, _ in _obus(packet)}
    if kinds.isdisjoint(_OBU_FRAMES):
        raise ValueError("the bytes hold no picture of H.264 or HEVC (Annex B) or of AV1")


def check_picture(packet: bytes, codec: str) -> None:
    """Raise ValueError unless the packet holds one picture of `codec`, which is shown in the order stored."""
    if is_annex_b(packet) != (codec in _NAL):
        raise ValueError(f"the packet is not {codec}, as the keyframe before it is")
    count = _count_nal_pictures(packet, codec) if codec in _NAL else _count_av1_pictures(packet)
    if count != 1:
        raise ValueError(f"a packet must hold one {codec} picture, got {count}")


def _nal_units(packet: bytes, syntax: _Syntax) -> Iterator[tuple[int, int]]:
    """Yield the type and the offset of each unit."""
    start = packet.find(START) + len(START)
    while len(START) <= start < len(packet):
        yield packet[start] >> syntax.shift & syntax.mask, start
        start = packet.find(START, start) + len(START)


def _nal_headers(packet: bytes, codec: str) -> Headers | None:
    syntax = _NAL[codec]
    kind_by_unit: dict[bytes, int] = {}
    for kind, start in _nal_units(packet, syntax):
        if kind in syntax.headers:
            unit = packet[start : packet.find(START, start)].rstrip(b"\0")
            kind_by_unit[unit] = kind
        elif kind in syntax.slices:
            if kind not in syntax.keyframes or len(set(kind_by_unit.values())) != len(syntax.headers):
                return None
            return Headers(codec=codec, data=b"".join(b"\0" + START + unit for unit in kind_by_unit))
    return None


def _count_nal_pictures(packet: bytes, codec: str) -> int:
    """Count the pictures, and raise ValueError for one that is shown out of order."""
    syntax = _NAL[codec]
    count = 0
    for kind, start in _nal_units(packet, syntax):
        body = packet[start + syntax.body_offset : start + _SLICE_START_BYTES]
        if kind in syntax.slices and body >= b"\x80":  # The first bit marks a picture's first slice.
            count += 1
            if kind not in syntax.keyframes and _is_reordered(codec, kind, body):
                raise ValueError("the packet is a B-frame; encode without B-frames, or give arrays")
    return count


def _is_reordered(codec: str, kind: int, first_slice: bytes) -> bool:
    bits = f"{int.from_bytes(first_slice):b}"[1:]
    if codec == "h264":
        slice_type, _ = _golomb(bits)
        return slice_type % _H264_SLICE_TYPES == _H264_B_SLICE
    _, bits = _golomb(bits)  # The id of the parameter set comes before the slice's type.
    if kind in _HEVC_LEADING:
        return True
    slice_type, _ = _golomb(bits)
    return slice_type == _HEVC_B_SLICE


def _golomb(bits: str) -> tuple[int, str]:
    """Return the exponential-Golomb number that starts `bits`, and the rest."""
    zeros = bits.find("1")
    if zeros < 0:
        raise ValueError("the packet is cut short")
    end = 2 * zeros + 1
    return int(bits[:end], 2) - 1, bits[end:]


def _obus(packet: bytes) -> Iterator[tuple[int, memoryview]]:
    """Yield the type and the body of each of an AV1 packet's units."""
    at = 0
    while at < len(packet):
        header = packet[at]
        at += 2 if header & _OBU_HAS_EXTENSION else 1
        size = len(packet) - at
        if header & _OBU_HAS_SIZE:
            size, at = _leb128(packet, at)
        if header & _OBU_RESERVED or not header & _OBU_TYPE or not 0 <= size <= len(packet) - at:
            raise ValueError("the bytes are not a whole packet of H.264 or HEVC (Annex B) or of AV1")
        yield header >> 3, memoryview(packet)[at : at + size]
        at += size


def _leb128(packet: bytes, at: int) -> tuple[int, int]:
    """Return the number that starts at this offset, seven bits to a byte, and the offset after it."""
    number = 0
    for place, byte in enumerate(packet[at : at + _LEB128_MOST_BYTES]):
        number |= (byte & 0x7F) << (7 * place)
        at += 1
        if byte < 0x80:
            break
    return number, at


def _av1_headers(packet: bytes) -> Headers | None:
    sequence = b""
    try:
        for kind, body in _obus(packet):
            if kind == _OBU_SEQUENCE:
                sequence = bytes(body)
            elif kind in _OBU_FRAMES:
                is_keyframe = body and body[0] >> 4 == _AV1_SHOWN_KEYFRAME
                return Headers(codec="av1", data=sequence) if sequence and is_keyframe else None
    except ValueError:
        return None
    return None


def _count_av1_pictures(packet: bytes) -> int:
    frames = [body for kind, body in _obus(packet) if kind in _OBU_FRAMES]
    return sum(1 for body in frames if body and body[0] & _AV1_SHOWS_PICTURE)
