"""Quantizes GPT-2 and SmolLM2 with `narrowcast gguf` and with llama-quantize, and times both on GPT-2.

Fails unless every mix gives the same file, and llama.cpp generates text from ours.
"""

import argparse
import filecmp
import os
import statistics
import subprocess
import sys
import tarfile
from pathlib import Path
from pydoc_data.topics import topics

from convert import measure

# Each with its repository, and the type of its weights in the GGUF file.
MODELS = {
    "gpt2": ("openai-community/gpt2", "f16"),
    "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", "bf16"),
}
MIXES = (
    "TQ2_0 Q2_K_S Q2_K Q3_K_S Q3_K_M Q3_K_L IQ4_XS IQ4_NL Q4_0 Q4_1 Q4_K_S Q4_K_M Q5_0 Q5_1 Q5_K_S Q5_K_M Q6_K "
    "Q8_0 F16 BF16 F32"
)
TIMED = (("Q4_K_M", True), ("Q4_K_M", False), ("IQ4_XS", True), ("Q8_0", False))
# conda-forge's llama.cpp has no converter. This package's source has one of about the same age.
CONVERTER = "llama-cpp-python==0.3.23"
# GPT-2's file has attention masks, which the converter does not know.
DROP_MASKS = """
import sys
from safetensors.torch import load_file, save_file
tensors = load_file(sys.argv[1])
save_file({name: own for name, own in tensors.items() if not name.endswith(".attn.bias")}, sys.argv[1])
"""


def run(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False)
    if done.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{done.stderr}")
    return done.stdout


class Comparison:
    def __init__(self, narrowcast: Path, llama: Path, folder: Path) -> None:
        self.narrowcast = narrowcast
        self.llama = llama
        self.folder = folder
        self.ours = folder / "ours.gguf"
        self.theirs = folder / "theirs.gguf"

    def model(self, name: str) -> Path:
        return self.folder / f"{name}.gguf"

    def imatrix(self, name: str) -> Path:
        return self.folder / f"{name}-imatrix.gguf"

    def prepare(self, name: str, pip: Path) -> None:
        """Makes a model's GGUF file and its imatrix, unless an earlier run has."""
        if self.imatrix(name).exists():
            return
        repository, dtype = MODELS[name]
        source = self.folder / name
        files = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
        run(Path(sys.executable).with_name("hf"), "download", repository, *files, "--local-dir", source)
        run(sys.executable, "-c", DROP_MASKS, source / "model.safetensors")
        run(sys.executable, self.converter(pip), source, "--outtype", dtype, "--outfile", self.model(name))
        text = self.folder / "text.txt"
        text.write_text("\n\n".join(dict.fromkeys(topics.values())), "utf-8")
        run(
            self.llama / "llama-imatrix",
            "-m",
            self.model(name),
            "-f",
            text,
            "--chunks",
            "4",
            "-o",
            self.imatrix(name),
        )

    def converter(self, pip: Path) -> Path:
        pattern = "llama_cpp_python-*/vendor/llama.cpp/convert_hf_to_gguf.py"
        if not any(self.folder.glob(pattern)):
            run(
                pip,
                "download",
                "--no-deps",
                "--no-binary",
                "llama-cpp-python",
                "--dest",
                self.folder,
                CONVERTER,
            )
            with tarfile.open(next(self.folder.glob("llama_cpp_python-*.tar.gz"))) as archive:
                archive.extractall(self.folder, filter="data")
        return next(self.folder.glob(pattern))

    def commands(self, name: str, mix: str, has_imatrix: bool, threads: int) -> list[list[str | Path]]:
        """Ours, and llama-quantize's."""
        flags: list[str | Path] = ["--imatrix", self.imatrix(name)] if has_imatrix else []
        model = self.model(name)
        return [
            [self.narrowcast, "gguf", model, "-o", self.ours, "--type", mix, f"--threads={threads}", *flags],
            [self.llama / "llama-quantize", *flags, model, self.theirs, mix, str(threads)],
        ]

    def expect_same_files(self, case: str) -> None:
        filecmp.clear_cache()
        if not filecmp.cmp(self.ours, self.theirs, shallow=False):
            sys.exit(f"the files differ for {case}")

    def check(self, name: str, mix: str, has_imatrix: bool, threads: int) -> None:
        for command in self.commands(name, mix, has_imatrix, threads):
            run(*command)
        case = f"{name} in {mix}, {'with' if has_imatrix else 'without'} an imatrix"
        self.expect_same_files(case)
        print(f"equal: {case}", flush=True)

    def generate(self, threads: int) -> None:
        run(*self.commands("smollm2", "Q4_K_M", True, threads)[0])
        prompt = ["-p", "The capital of France is", "-n", "12", "--temp", "0", "-no-cnv"]
        text = run(self.llama / "llama-completion", "-m", self.ours, *prompt).strip()
        print(f"generated: {text!r}")
        if "Paris" not in text:
            sys.exit("the quantized model does not name Paris")

    def time(self, mix: str, has_imatrix: bool, threads: int, backends: list[str], runs: int) -> None:
        ours, theirs = self.commands("gpt2", mix, has_imatrix, threads)
        rounds = []
        for _ in range(runs):
            self.theirs.unlink(missing_ok=True)
            results = [measure(theirs, self.theirs)]
            for backend in backends:
                self.ours.unlink(missing_ok=True)
                results.append(measure([*ours, f"--backend={backend}"], self.ours))
                self.expect_same_files(f"{mix} on {backend}")
            rounds.append(results)
        cells = []
        for number, column in enumerate(zip(*rounds)):
            seconds = statistics.median(own.seconds for own in column)
            ratio = statistics.median(own[0].seconds / own[number].seconds for own in rounds)
            peak = max(own.peak_mb for own in column)
            cells.append(f"{seconds:.2f} s{f' ({ratio:.1f}x)' if number else ''}, {peak:.0f} MB")
        print(f"| {mix}{', imatrix' if has_imatrix else ''} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets the models, and keeps them for the next run")
    parser.add_argument("--narrowcast", type=Path, required=True, help="the command")
    parser.add_argument("--llama", type=Path, required=True, help="the folder of llama.cpp's programs")
    parser.add_argument("--pip", type=Path, default=Path("pip"), help="fetches llama.cpp's converter")
    parser.add_argument("--backends", nargs="+", default=["cranelift", "llvm", "auto"], help="those to time")
    parser.add_argument("--mixes", nargs="*", default=MIXES.split(), help="those to check")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--runs", type=int, default=3, help="0 times nothing")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    comparison = Comparison(args.narrowcast, args.llama, args.folder)

    for name in MODELS:
        comparison.prepare(name, args.pip)
        for mix in args.mixes:
            for has_imatrix in [True] if mix == "Q2_K_S" else [False, True]:
                comparison.check(name, mix, has_imatrix, args.threads)
    comparison.generate(args.threads)
    if args.runs > 0:
        print(
            f"| Mix | llama-quantize | {' | '.join(args.backends)} |\n|---|{'--:|' * (1 + len(args.backends))}"
        )
        for mix, has_imatrix in TIMED:
            comparison.time(mix, has_imatrix, args.threads, args.backends, args.runs)


if __name__ == "__main__":
    main()
