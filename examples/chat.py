"""Chat with SmolLM2-135M-Instruct as plain C: python examples/chat.py

The first run installs the exporter into an environment of its own, fetches the model and exports it in int4. Each run
compiles it with emx-cgen, builds chat.c around it, and turns your lines into tokens and its tokens into text.
"""

import argparse
import os
import subprocess
import sys
import venv
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXPORTER = ["torch==2.13.0", "transformers", "onnxscript", "onnxruntime", "onnxruntime-genai"]
SYSTEM = "<|im_start|>system\nYou are a helpful AI assistant.<|im_end|>\n"
TURN = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
END = "<|im_end|>"
MOST_TOKENS = 256  # of one reply


def run(*words):
    if subprocess.run(list(map(str, words)), stdin=subprocess.DEVNULL, stdout=sys.stderr).returncode:
        sys.exit(f"failed: {' '.join(map(str, words))}")


def export(folder, python):
    venv.create(folder / "env", with_pip=True)
    run(python, "-m", "pip", "install", "--quiet", *EXPORTER)
    places = ["-o", folder / "exporting", "-c", folder / "downloads"]
    settings = ["-m", MODEL, "-p", "int4", "-e", "cpu", "--extra_options", "hf_token=false"]
    run(python, "-m", "onnxruntime_genai.models.builder", *places, *settings)
    (folder / "exporting").rename(folder / "export")


def build(model, folder, context, head_size=64):
    """Writes the program `chat` and its `model.bin`. A prompt goes in at most 64 tokens at a time."""
    dims = ["batch_size=1", f"kv_cache_dim={head_size}", "sequence_length<=64"]
    dims += [f"past_sequence_length<={context}", f"total_sequence_length<={context}"]
    flags = ["--target=native", "--state=past_key_values.*=present.*", "--output=logits[:, -1:]"]
    run(
        sys.executable,
        "-m",
        "emx_cgen",
        "compile",
        model,
        folder / "model.c",
        *flags,
        *(f"--input-dim={d}" for d in dims),
    )
    sources = Path(__file__).with_name("chat.c"), folder / "model.c"
    run(os.environ.get("CC", "cc"), "-O3", "-march=native", f"-I{folder}", *sources, "-lm", "-o", folder / "chat")


def talk(folder):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "export" / "tokenizer.json"))
    command = [folder / "chat", folder / "model.bin", str(tokenizer.token_to_id(END)), str(MOST_TOKENS)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as chat:
        before = SYSTEM
        print("> ", end="", flush=True)
        for line in sys.stdin:
            tokens = tokenizer.encode(before + TURN.format(line.strip())).ids
            print(" ".join(map(str, tokens)), file=chat.stdin, flush=True)
            reply, shown = [], 0
            while (token := chat.stdout.readline()).strip():
                reply.append(int(token))
                text = tokenizer.decode(reply).rstrip("\N{REPLACEMENT CHARACTER}")  # a character may span tokens
                print(text[shown:], end="", flush=True)
                shown = len(text)
            if not token:
                break
            before = f"{END}\n"
            print("\n> ", end="", flush=True)
    print()
    return chat.returncode


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("build/chat"), help="for all that it makes")
    parser.add_argument("--context", type=int, default=2048, help="the most tokens of a conversation")
    parser.add_argument("--talk", action="store_true", help="only talk, to an earlier build; needs `tokenizers`")
    args = parser.parse_args()
    folder = args.folder.resolve()
    if args.talk:
        return talk(folder)
    python = folder / "env" / ("Scripts" if os.name == "nt" else "bin") / "python"
    if not (folder / "export").is_dir():
        export(folder, python)
    build(folder / "export" / "model.onnx", folder, args.context)
    return subprocess.run([python, __file__, "--talk", "--folder", folder]).returncode


if __name__ == "__main__":
    sys.exit(main())
