import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import pytest
from PIL import Image

from tests.detection.conftest import tiny_owl_vit_directory  # noqa: F401
from tests.experiments import fakes
from tests.openworld import tiny
from vlodtta_lib import cli
from vlodtta_lib.detection import registry as detection
from vlodtta_lib.openworld import registry as openworld


class CommandResult(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def isolated_workspace(tmp_path, monkeypatch):
    """An empty working directory with special characters in its name, and copies of the registries."""
    (tmp_path / "my {work}").mkdir()
    monkeypatch.chdir(tmp_path / "my {work}")
    for registry in (detection.METHODS, detection.DETECTORS, openworld.METHODS):
        monkeypatch.setattr(registry, "_entries", dict(registry._entries))
    fakes.register_fakes()


@pytest.fixture
def vlodtta(capsys):
    """Run a command line in this process, which has already imported PyTorch."""

    def run_command(line):
        try:
            code = cli.main(shlex.split(line))
        except SystemExit as error:
            code = error.code
        return CommandResult(code, *capsys.readouterr())

    return run_command


@pytest.fixture
def installed():
    """Run a command line through the installed script, in a new process."""

    def run_command(line):
        command = [Path(sys.executable).with_name("vlodtta"), *shlex.split(line)]
        process = subprocess.run(command, capture_output=True, text=True)
        return CommandResult(process.returncode, process.stdout, process.stderr)

    return run_command


@pytest.fixture
def save_images():
    def write_images(*names):
        for index, name in enumerate(names):
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(fakes.create_pixels(index)).save(name)

    return write_images


@pytest.fixture(scope="session")
def tiny_clip(tmp_path_factory):
    return tiny.save_clip(tmp_path_factory.mktemp("clip"))


@pytest.fixture
def save_video():
    def write_video(name, frame_count, rotation=0, size=(32, 16)):
        """Write a lossless video at 10 frames per second, and return its frames as stored."""
        images = [Image.fromarray(fakes.create_pixels(index)).resize(size) for index in range(frame_count)]
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        with av.open(str(Path(name).absolute()), "w") as container:
            stream = container.add_stream("libx264rgb", 10, options={"crf": "0", "preset": "ultrafast"})
            stream.codec_context.width, stream.codec_context.height = size
            stream.codec_context.pix_fmt = "rgb24"
            if rotation:
                stream.set_display_rotation(rotation)
            for image in images:
                container.mux(stream.encode(av.VideoFrame.from_image(image)))
            container.mux(stream.encode())
        return [np.asarray(image) for image in images]

    return write_video
