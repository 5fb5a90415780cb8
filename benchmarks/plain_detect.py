"""`vlodtta detect --detector yolov5n --method vlod-tta` as a short script around the plain reference."""

import argparse
import json
from pathlib import Path

from PIL import Image, ImageDraw

from reference import vlod_tta, yolov5

MIN_SCORE = 0.25


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("directory", "--classes", "--weights", "--size", "--device", "--out"):
        parser.add_argument(name)
    arguments = parser.parse_args(argv)
    classes, output_directory = arguments.classes.split(","), Path(f"{arguments.out}-plain")
    model = yolov5.YoloV5(arguments.weights, int(arguments.size), device=arguments.device)
    method = vlod_tta.VlodTta(model, classes, {}, rate=None, fusion=0)
    output_directory.mkdir(parents=True, exist_ok=True)
    results = {}
    for path in sorted(Path(arguments.directory).iterdir()):
        image = Image.open(path).convert("RGB")
        rows = zip(*(tensor.tolist() for tensor in method(image)), strict=True)
        results[path.name] = [
            (box, score, classes[label]) for box, score, label in rows if score >= MIN_SCORE
        ]
        for box, _, name in results[path.name]:
            ImageDraw.Draw(image).rectangle(box, outline="red")
            ImageDraw.Draw(image).text(box[:2], name)
        image.save(output_directory / path.name)
    (output_directory / "detections.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main()
