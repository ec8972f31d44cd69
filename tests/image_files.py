"""Image files that libraries do not readily write."""

import io
import struct
import zlib

import numpy as np
import tifffile
from PIL import Image, ImageCms


def encode_image(image, image_format="PNG", **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(buffer := io.BytesIO(), image_format, **options)
    return buffer.getvalue()


def encode_tiff(*pages, **file_options):
    """Each page is (samples, options)."""
    with tifffile.TiffWriter(buffer := io.BytesIO(), **file_options) as writer:
        for samples, options in pages:
            writer.write(samples, **options)
    return buffer.getvalue()


def encode_png(samples, bit_depth=16, colour_key=None):
    """A PNG of 1 to 4 channels, at any bit depth."""
    samples = np.atleast_3d(samples)
    height, width, channel_count = samples.shape
    bits = samples.reshape(height, -1, 1) >> np.arange(bit_depth)[::-1] & 1
    rows = np.packbits(bits.reshape(height, -1), axis=1)
    colour_type = [0, 4, 2, 6][channel_count - 1]
    chunks = [(b"IHDR", struct.pack(">IIBB3x", width, height, bit_depth, colour_type))]
    if colour_key is not None:
        chunks.append((b"tRNS", np.array(colour_key, ">u2").tobytes()))
    chunks += [(b"IDAT", zlib.compress(np.pad(rows, [(0, 0), (1, 0)]).tobytes())), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        len(data).to_bytes(4) + name + data + zlib.crc32(name + data).to_bytes(4)
        for name, data in chunks
    )


def encode_lossless_jpeg(samples, component_ids):
    """ITU-T T.81 process 14 with predictor 1, and a 4-bit code for each difference category."""
    height, width, _ = samples.shape
    predicted = np.full(samples.shape, 128)
    predicted[:, 1:], predicted[1:, 0] = samples[:, :-1], samples[:-1, 0]
    codes = []
    for difference in (samples - predicted).ravel().tolist():
        size = abs(difference).bit_length()
        value = difference if difference > 0 else difference + 2**size - 1
        codes.append(f"{size << size | value if size else 0:0{4 + size}b}")
    bits = "".join(codes)
    bits += "1" * (-len(bits) % 8)
    scan = int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\0")
    segments = {
        0xC3: struct.pack(">BHHB", 8, height, width, 3)
        + b"".join(bytes([component_id, 0x11, 0]) for component_id in component_ids),
        0xC4: bytes([0, 0, 0, 0, 9, *bytes(12), *range(9)]),
        0xDA: bytes(
            [3, *(byte for component_id in component_ids for byte in (component_id, 0)), 1, 0, 0]
        ),
    }
    header = b"".join(
        bytes([0xFF, marker]) + (len(data) + 2).to_bytes(2) + data
        for marker, data in segments.items()
    )
    return b"\xff\xd8" + header + scan + b"\xff\xd9"


def create_p3_profile():
    """Display P3 under the name "sRGB built-in"."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    colorants = {
        b"rXYZ": (0.51512, 0.24120, -0.00105),
        b"gXYZ": (0.29198, 0.69225, 0.04189),
        b"bXYZ": (0.15710, 0.06657, 0.78407),
    }
    for tag, xyz in colorants.items():
        [offset] = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, offset + 8, *(round(65536 * value) for value in xyz))
    return bytes(profile)
