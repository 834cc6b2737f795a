"""An archive is built in a BytesIO before it is written."""

import io
import zipfile
import zlib

buffer = io.BytesIO()
with zipfile.ZipFile(buffer, "w") as archive:
    for number in range(450):
        archive.writestr(zipfile.ZipInfo(f"{number}.bin"), bytes([number % 256]) * 1_000_000)
print(zlib.crc32(buffer.getvalue()))
