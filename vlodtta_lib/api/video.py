"""Video files as samples that are decoded on demand, and H.264 output. At most a few frames are in memory."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

import av
from PIL import Image

from vlodtta_lib.data import Sample
from vlodtta_lib.digests import compute_file_digest
from vlodtta_lib.errors import UserError
from vlodtta_lib.experiments.cache.keys import compute_key
from vlodtta_lib.runtime.progress import show_progress

BUFFERED_FRAME_COUNT = 16  # prefetching threads request frames slightly out of order
DURATION_TOLERANCE_SECONDS = 1  # between the header's duration and the last packet
OUTPUT_TIME_BASE = Fraction(1, 90_000)  # seconds per tick, as in MPEG streams
DEFAULT_FRAME_RATE = Fraction(25)  # FFmpeg's, for a stream that states none
BT601_COLORSPACE = 6  # FFmpeg's AVCOL_SPC_SMPTE170M, the matrix of its default RGB conversion


@dataclass(eq=False)
class Video:
    """A video file, of which every `frame_stride`th frame is used."""

    name: str  # relative to the directory that holds all inputs
    path: Path
    frame_stride: int
    key: str = ""  # covers the file's bytes, this module and the decoder's version
    frame_rate: Fraction = DEFAULT_FRAME_RATE
    frame_count: int = 0  # of all decodable frames
    errors: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False, kw_only=True)
class VideoFrame(Sample):
    video: Video
    index: int  # counted from 0, among all decodable frames
    time: float  # seconds from the first frame
    upright_size: tuple[int, int]  # width and height

    def load(self) -> Image.Image:
        return _convert_to_upright_image(_get_reader(self.video).read_frame(self.index))

    def read_size(self) -> tuple[int, int]:
        return self.upright_size

    @functools.cached_property
    def key(self) -> str:
        return compute_key(self.video.key, self.index)


def scan_video(video: Video) -> list[VideoFrame]:
    """Decode the file once, fill in the fields of `video`, and return a sample per selected frame.

    Headers state no reliable frame count, and seeking is not exact in every container.
    """
    timestamps, sizes = [], {}
    with show_progress(f"Reading {video.name}", None, "frame") as advance:
        for index, frame in enumerate(_decode_frames(video)):
            timestamps.append(float(index / video.frame_rate) if frame.time is None else frame.time)
            if index % video.frame_stride == 0:
                is_sideways = _get_rotation(frame) % 180
                sizes[index] = (frame.height, frame.width) if is_sideways else (frame.width, frame.height)
            advance(1)
    timestamps.sort()  # AVI stores them in decoding order
    video.frame_count = len(timestamps)
    samples = []
    for index, size in sizes.items():
        name = f"{video.name}/{index:06}.jpg"
        time = round(timestamps[index] - timestamps[0], 6)
        samples.append(
            VideoFrame(name, video.path, name, video=video, index=index, time=time, upright_size=size)
        )
    if samples:
        video.key = compute_key(compute_file_digest(video.path), _decode_frames)
    elif not video.errors:
        video.errors.append(f"{video.path} has no video frames.")
    return samples


def write_video(path: Path, video: Video, frames: Iterable[tuple[float, Image.Image]]) -> None:
    """Encode (time in seconds, image) pairs as an MP4 file without sound. Raises ValueError or OSError."""
    try:
        with path.open("wb") as file, av.open(file, "w", format="mp4") as container:
            frame_rate = (video.frame_rate / video.frame_stride).limit_denominator(100_000)
            stream = container.add_stream("libx264", frame_rate, options={"preset": "veryfast", "bf": "0"})
            encoder = stream.codec_context
            encoder.time_base, encoder.pix_fmt = OUTPUT_TIME_BASE, "yuv420p"
            encoder.colorspace = BT601_COLORSPACE
            timestamp = -1
            for time, image in frames:
                if timestamp < 0:  # yuv420p needs even sides
                    encoder.width, encoder.height = (side + side % 2 for side in image.size)
                timestamp = max(timestamp + 1, round(time / OUTPUT_TIME_BASE))
                frame = av.VideoFrame.from_image(image)
                frame.pts, frame.time_base = timestamp, OUTPUT_TIME_BASE
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
    except av.FFmpegError as error:
        raise ValueError(error.strerror) from error


@contextlib.contextmanager
def cache_decoders() -> Iterator[None]:
    """Close the files and buffers that `VideoFrame.load` opens inside the block."""
    try:
        yield
    finally:
        _get_reader.cache_clear()


def _decode_frames(video: Video) -> Iterator[av.VideoFrame]:
    """Yield the frames in presentation order. Damage is skipped, and recorded in `video.errors`."""
    errors, damaged_packet_count = [], 0
    try:
        with video.path.open("rb") as file, av.open(file, "r") as container:
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream):
                return
            if rate := stream.average_rate or stream.guessed_rate:
                video.frame_rate = Fraction(rate.numerator, rate.denominator)
            duration = (container.duration or 0) / av.time_base
            end_time = 0.0  # of any stream, as sound may outlast the frames
            for packet in container.demux():
                if (timestamp := packet.pts or packet.dts) and packet.time_base:
                    end_time = max(end_time, float((timestamp + (packet.duration or 0)) * packet.time_base))
                if packet.stream is stream:
                    frames = None
                    with contextlib.suppress(av.InvalidDataError):
                        frames = stream.decode(packet)
                    damaged_packet_count += frames is None or packet.is_corrupt
                    yield from frames or ()
        if end_time and end_time < duration - DURATION_TOLERANCE_SECONDS:
            errors.append(f"{video.path} is truncated: it ends at {end_time:.1f} of {duration:.1f} s.")
        elif damaged_packet_count:
            errors.append(f"{video.path} has {damaged_packet_count:,} damaged or truncated frames.")
    except (av.FFmpegError, OSError) as error:
        errors.append(f"{video.path} cannot be read as a video: {error.strerror}.")
    video.errors = errors


def _get_rotation(frame: av.VideoFrame) -> int:
    """Return the counterclockwise angle, a multiple of 90 degrees, by which a player turns the frame."""
    return 90 * round(frame.rotation / 90)


def _convert_to_upright_image(frame: av.VideoFrame) -> Image.Image:
    return frame.to_image().rotate(_get_rotation(frame), expand=True)


class _FrameReader:
    """Decodes forward only. A frame before the buffered ones restarts decoding at the first frame."""

    def __init__(self, video: Video) -> None:
        self._video = video
        self._lock = threading.Lock()
        self._restart_decoder()

    def read_frame(self, index: int) -> av.VideoFrame:
        with self._lock:
            if index < min(self._buffer, default=0):
                self._restart_decoder()
            while index not in self._buffer:
                frame_index, frame = next(self._frames, (0, None))
                if frame is None:
                    raise UserError(f"{self._video.path} changed during the run: it has no frame {index}.")
                self._buffer[frame_index] = frame
                self._buffer.pop(frame_index - BUFFERED_FRAME_COUNT * self._video.frame_stride, None)
            return self._buffer[index]

    def _restart_decoder(self) -> None:
        self._frames = itertools.islice(
            enumerate(_decode_frames(self._video)), 0, None, self._video.frame_stride
        )
        self._buffer: dict[int, av.VideoFrame] = {}


_get_reader = functools.lru_cache(maxsize=2)(_FrameReader)
