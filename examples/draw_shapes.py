"""Writes images for shapes.onnx, to calibrate or test it with:  python examples/draw_shapes.py samples.npz 200"""

import sys
from pathlib import Path

import numpy as np
from train_shapes import draw

if len(sys.argv) != 3 or not sys.argv[2].isdigit():
    sys.exit(__doc__)
path, count = Path(sys.argv[1]), int(sys.argv[2])
path.parent.mkdir(parents=True, exist_ok=True)
np.savez(path, image=draw(np.random.default_rng(count), count)[0])
