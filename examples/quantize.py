"""Quantises a model to int8 with onnxruntime's tool, in the form that suits a microcontroller:

    python examples/quantize.py model.onnx samples.npz model_int8.onnx

The .npz file has an array for each input, under its name, with a sample in each row. A few hundred real ones will do.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from onnxruntime import quantization


class Samples(quantization.CalibrationDataReader):
    def __init__(self, path):
        arrays = dict(np.load(path))
        count = min(map(len, arrays.values()))
        self.feeds = ({name: array[row : row + 1] for name, array in arrays.items()} for row in range(count))

    def get_next(self):
        return next(self.feeds, None)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("model", "samples", "output"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        # This folds each BatchNormalization into its convolution, which must happen first.
        quantization.quant_pre_process(args.model, prepared := Path(folder, "model.onnx"), skip_symbolic_shape=True)
        quantization.quantize_static(
            prepared,
            args.output,
            Samples(args.samples),
            quant_format=quantization.QuantFormat.QDQ,
            activation_type=quantization.QuantType.QInt8,
            weight_type=quantization.QuantType.QInt8,
            per_channel=True,
        )


if __name__ == "__main__":
    main()
