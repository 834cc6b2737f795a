"""Images, audio and video."""

from functools import partial

from sweep.catalogue.inputs import NUMPY
from sweep.operation import Operation

cv2 = partial(Operation, "cv2 numpy")
pillow = partial(Operation, "PIL numpy")
skimage = partial(Operation, "skimage scipy numpy")
soundfile = partial(Operation, "soundfile numpy")
av = partial(Operation, "av numpy")

PIXELS = NUMPY + "pixels = rng.integers(0, 255, (200, 200, 3), 'uint8').repeat(9, 0).repeat(9, 1)\n"
OPENCV = PIXELS + "import cv2\n"
PILLOW = PIXELS + "from PIL import Image, ImageFilter; image = Image.fromarray(pixels)\n"
SOUND = NUMPY + "wave = np.sin(np.arange(3 * 10**6) / 20, dtype='float32') / 2\n"

OPERATIONS = {
    "cv2_resize": cv2(OPENCV, "cv2.resize(pixels, (3500, 3500))"),
    "cv2_filter": cv2(
        OPENCV,
        "cv2.Canny(cv2.GaussianBlur(cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV), (5, 5), 0), 9, 99)",
    ),
    "cv2_jpeg": cv2(OPENCV, "cv2.imdecode(cv2.imencode('.jpg', pixels)[1], cv2.IMREAD_COLOR)"),
    "pillow_resize": pillow(PILLOW, "image.resize((2400, 2400), Image.BILINEAR).convert('L')"),
    "pillow_jpeg": pillow(
        PILLOW, "image.save(file := io.BytesIO(), 'JPEG'); np.asarray(Image.open(file))"
    ),
    "pillow_png": pillow(
        PILLOW, "image.save(file := io.BytesIO(), 'PNG', compress_level=0); Image.open(file).copy()"
    ),
    "skimage_transform": skimage(
        PIXELS + "from skimage import color, transform",
        "transform.rotate(color.rgb2gray(pixels[:700]), 30)",
    ),
    "skimage_label": skimage(
        PIXELS + "from skimage import measure", "measure.label(pixels[..., 0] // 64)"
    ),
    "tifffile": Operation(
        "tifffile numpy",
        PIXELS + "import tifffile",
        """
        tifffile.imwrite(file := io.BytesIO(), pixels, tile=(256, 256)); file.seek(0)
        tifffile.imread(file)
        """,
    ),
    "soundfile_wav": soundfile(
        SOUND + "import soundfile as sf",
        "sf.write(file := io.BytesIO(), wave, 16_000, format='WAV'); file.seek(0); sf.read(file)",
    ),
    "soundfile_flac": soundfile(
        SOUND + "import soundfile as sf", "sf.write('a.flac', wave, 16_000); sf.read('a.flac')"
    ),
    "soxr_resample": Operation(
        "soxr numpy", SOUND + "import soxr", "soxr.resample(wave, 16_000, 32_000)"
    ),
    "av_video": av(
        PIXELS + "import av; small = pixels[:480, :640].copy()",
        """
        with av.open('v.avi', 'w') as out:
            stream = out.add_stream('mpeg4', rate=25)
            stream.width, stream.height = 640, 480
            for _ in range(20): out.mux(stream.encode(av.VideoFrame.from_ndarray(small, 'rgb24')))
            out.mux(stream.encode())
        with av.open('v.avi') as video:
            frames = [frame.to_ndarray(format='rgb24') for frame in video.decode()]
        frames
        """,
    ),
    "av_audio": av(
        SOUND + "import av, soundfile; soundfile.write('a.flac', wave, 16_000)",
        """
        with av.open('a.flac') as audio: frames = [each.to_ndarray() for each in audio.decode()]
        np.concatenate(frames, axis=1, dtype='float32')
        """,
    ),
}
