"""A decoder plugin for pydicom: lossless JPEG, JPEG-LS and 12-bit JPEG, which scanners' archives often use."""

from typing import Any

import imagecodecs

_JPEG = ("1.2.840.10008.1.2.4.51", "1.2.840.10008.1.2.4.57", "1.2.840.10008.1.2.4.70")
_JPEG_LS = ("1.2.840.10008.1.2.4.80", "1.2.840.10008.1.2.4.81")

DECODER_DEPENDENCIES = dict.fromkeys((*_JPEG, *_JPEG_LS), ("imagecodecs",))


def is_available(syntax: str) -> bool:
    return syntax in DECODER_DEPENDENCIES


def decode_frame(content: bytes, runner: Any) -> bytes:
    if not content.rstrip(b"\0\xff").endswith(b"\xff\xd9"):  # the codec would fill in the rest
        raise ValueError("it is cut short")
    if runner.transfer_syntax in _JPEG_LS:
        frame = imagecodecs.jpegls_decode(content)
    else:  # pydicom converts the colours
        as_stored = "RGB" if runner.photometric_interpretation == "RGB" else "YCbCr"
        space = as_stored if runner.samples_per_pixel == 3 else None
        frame = imagecodecs.jpeg8_decode(content, colorspace=space, outcolorspace=space)
    runner.set_option("planar_configuration", 0)
    return frame.astype(f"<u{runner.bits_allocated // 8}").tobytes()
