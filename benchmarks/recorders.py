"""Bird calls through another recorder or codec: a model of Ogg clips, on lossless clips and on altered copies.

python benchmarks/recorders.py FOLDER [--model birds.sift]

FOLDER holds train.csv, test.csv and lossless.csv, with the columns path, start, end and label (NIPS4B 2013).
A lossless clip has the name of its Ogg copy among the test clips, with another ending.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from harness import print_table
from parts import RATE, f1, read_rows, seconds_of, spans_of

import foresift
from foresift.sources.media.sound import decode_sound
from foresift.training.data.rerecording import encode


def hum(samples: np.ndarray) -> np.ndarray:
    """Seven harmonics of the mains, 5 dB above the recording."""
    phases = 2 * np.pi * 49.93 * np.arange(len(samples)) / RATE
    return samples + 2 * samples.std() * sum(np.sin(n * phases + n * n) / n for n in range(1, 8))


CHANGES = {  # What is done to the samples, and then the file's codec, container, sample rate and bit rate.
    "20 dB quieter": (lambda samples: samples / 10, "flac", "flac", RATE, 0),
    "With a hum": (hum, "flac", "flac", RATE, 0),
    "At 22,050 Hz": (np.asarray, "flac", "flac", 22_050, 0),
    "At 16,000 Hz": (np.asarray, "flac", "flac", 16_000, 0),
    "AAC at 48 kbit/s": (np.asarray, "aac", "mp4", 44_100, 48_000),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", type=Path, help="a model of train.csv; it is trained if it is not there")
    options = parser.parse_args()
    if options.model and options.model.exists():
        model = foresift.load(options.model)
    else:
        model = foresift.train(options.folder / "train.csv")
        if options.model:
            model.save(options.model)
    test = read_rows(options.folder / "test.csv")
    truth = seconds_of((Path(path).stem, *span) for path, *span in spans_of(test))
    clips = sorted({Path(row["path"]) for row in test})
    lossless = sorted({Path(row["path"]) for row in read_rows(options.folder / "lossless.csv")})

    def score(name: str, paths: list[Path]) -> tuple[str, str, str]:
        verdicts, stems = list(model.classify(paths)), {path.stem for path in paths}
        found = seconds_of((Path(v.id).stem, v.time, v.end, label) for v in verdicts for label in v.labels)
        withheld = sum(verdict.status == "unfamiliar" for verdict in verdicts)
        own = {each for each in truth if each[0] in stems}
        return name, f"{f1(found, own):.3f}", f"{withheld} of {len(verdicts):,}"

    rows = [
        score("All Ogg test clips", clips),
        score("Lossless clips", lossless),
        score("Their Ogg copies", [clip for clip in clips if clip.stem in {path.stem for path in lossless}]),
        score("Every third Ogg clip", clips[::3]),
    ]
    for name, (change, codec, container, *rates) in CHANGES.items():
        with tempfile.TemporaryDirectory() as scratch:
            for clip in clips[::3]:
                samples = change(decode_sound(clip, RATE).samples).astype(np.float32)
                Path(scratch, f"{clip.stem}.{container}").write_bytes(
                    encode(samples, RATE, codec, container, *rates)
                )
            rows.append(score(name, sorted(Path(scratch).iterdir())))
    print_table(["Clips", "Micro F1 over seconds", "Windows withheld"], rows)


if __name__ == "__main__":
    main()
