"""Damages files of every kind that we parse, and holds the command line to "a result or a clear error"."""

import contextlib
import io
import random
import re
import signal
import zipfile
from functools import cache, partial
from unittest import mock

import numpy as np
import soundfile
from PIL import Image

import graphrewrite
from graphrewrite.cli import main
from graphrewrite.core.builder import Builder
from graphrewrite.core.matcher import MATCHERS
from graphrewrite.ops.activation import relu
from tests.support import fuzz_seeds
from tests.support.cli import DIGITS, EXAMPLES, FLOAT_MODEL, INT8_MODEL
from tests.support.models import MODELS
from tests.support.signals import chirps

CPU_SECONDS = 20
SMALL_FILE = 65_000
NUMBERS = [0, 1, -1, 2, 3, 7, 127, 128, 255, 256, 65535, 10**6, 2**31 - 1, -(2**31), 2**32 - 1]
WORDS = [
    *map(str, NUMBERS),
    "",
    "1e999",
    "nan",
    "0.5",
    "null",
    "true",
    '""',
    "[]",
    "{}",
    "../x",
    "\0",
    "é",
    "9" * 40,
    "[" * 300,
]
SCRIPT = f"""open "{FLOAT_MODEL}" --outputs scores --input-type image=uint5
show pool --json
find "Relu(Conv(x, const, ...)) | Add"
match fold --at hidden
transform append-topk k=3
expect macs <= 10K
extract flatten --from conv
dump pool --sample 0
undo
log --last 2
"""
SIGNS = [*"()[]{},;|\t\n\r\"'#=.:*/+-@<>&~ _0", "**", "...", "=>", " if ", " and ", "not ", "\x1b[", "9" * 20]
TARGETS = [
    'blocks = "cortex-m4"\nram = "8K,64K"\n[flash_timing]\nwait_states = 5\nline = 8\ncode_cache = "1K"',
    'name = "part"\nblocks = "cortex-m7"\nram = [4096, "64K"]\n[external]\nbytes_per_cycle = 0.5',
    'blocks = "pulp"\n[cluster]\ncores = 4\nl1 = 8192\nfork_cycles = 400\n[dma]\nline_cycles = 2',
]
PATTERNS = [
    "Relu(Conv(x, const, ...)) | Add",
    "Conv(x, const, ..., strides=(1, 1), groups=1)",
    "x * Sigmoid(x) + 2 / (y - 0.5)",
    "Pow(x, 2) => x * x",
    "Neg(x) - y => -(x + y)",
    "Max(x, 0) => Clip(x, low=0)",
]
TRANSFORMS = [
    "add-audio-front-end tf-signal rate=8000 window=256 hop=128 fft=256 low=20 high=3800 epsilon=0.001",
    "add-audio-front-end tf-signal rate=8000 window=256 hop=128 stream=true",
    "add-image-front-end rgb565 20 16 mean=127 std=2 keep-aspect=true resize=bilinear",
    "make-streaming axis=1 frames=2",
    "append-topk k=3 values=true",
    "fold-normalization mean=0.5 std=2 axis=1",
    "set-batch-size 2",
]
TABLES = [
    "id,a,b,c,label\n1,0.5,1e-3,2,0\n2,-1,3,4,2\n3,7,8,9,1\n",
    '\ufeffRun 4;;;\r\n\r\na;b;c;class\r\n0,5;1;2;"cat"\r\n1;2,25;3;dog\r\n4;5;6;emu\r\n',
    "# a b c y\n1 2 3 0\n4 5 6 1\n",
]
LOG = "boot\r\n[12:00] layer 0 of 2: 1234 cycles conv\r\n\x1b[32mlayer 1 of 2: 56 cycles pool\x1b[0m\r\n"
PROFILE = {"modelled_cycles": 9, "notes": [], "layers": [{"name": "conv", "modelled_cycles": 9}, {"name": "pool"}]}


class HangError(BaseException):
    pass


def mutated_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        # Most of a model's structure is at its two ends, with the weights in between.
        reach = min(len(data), rng.choice([300, 3000, len(data)]))
        at = rng.randrange(reach) if rng.random() < 0.5 else len(data) - 1 - rng.randrange(reach)
        how = rng.random()
        if how < 0.4:
            data[at] = rng.choice([rng.randrange(256), rng.randrange(8), data[at] ^ 1 << rng.randrange(8)])
        elif how < 0.85:
            data[at - at % 4 : at - at % 4 + 4] = (rng.choice(NUMBERS) % 2**32).to_bytes(4, "little")
        elif how < 0.95:
            source = rng.randrange(len(data))
            data[at : at + 8] = data[source : source + 8]
        else:
            del data[at + 1 :]
    return bytes(data)


def mutated_text(data, rng):
    if rng.random() < 0.1:
        return mutated_bytes(data, rng)
    pieces = re.split(r'("[^"\n]*"|[\w.+-]+)', data.decode())
    for _ in range(rng.choice([1, 1, 2])):
        pieces[rng.randrange(1, len(pieces), 2)] = rng.choice([rng.choice(WORDS), rng.choice(pieces[1::2])])
    return "".join(pieces).encode()


def mutated_signs(data, rng):
    """Text whose brackets, operators and separators change too."""
    if rng.random() < 0.4:
        return mutated_text(data, rng)
    for _ in range(rng.choice([1, 1, 2, 3])):
        at, source = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        piece = rng.choice([b"", rng.choice(SIGNS).encode(), data[source : source + rng.choice([1, 4, 12])]])
        data = data[:at] + piece * rng.choice([1] * 8 + [2, 400]) + data[at + rng.choice([0, 0, 1, 5]) :]
    return data


def mutated_archive(data, rng, mutate_json=mutated_text):
    """Mostly inside a member, where no checksum turns the damage away."""
    if rng.random() < 0.15:
        return mutated_bytes(data, rng)
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    name = "graph.json" if "graph.json" in members else rng.choice(list(members))
    members[name] = (mutate_json if name.endswith(".json") else mutated_bytes)(members[name], rng)
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


_MUTATIONS = {
    **dict.fromkeys(["nnir", "script", "transform"], mutated_text),
    **dict.fromkeys(["target", "pattern", "table", "log"], mutated_signs),
    "nested_onnx": fuzz_seeds.damaged_onnx,
    "nested_tflite": fuzz_seeds.damaged_tflite,
    "nested_grw": partial(mutated_archive, mutate_json=fuzz_seeds.damaged_json),
}


def _model_command(path, folder, rng):
    return rng.choice(
        [
            ["show", path, "--json"],
            ["dump", path],
            ["optimize", path, "-o", folder / "out.grw"],
            ["optimize", path, "-o", folder / f"out{path.suffix}"],
            ["optimize", path, "-o", folder / f"out{rng.choice(['.onnx', '.tflite'])}"],
            ["compile", path, "--target", "generic", "-o", folder / "out"],
        ]
    )


def _saved(save):
    save(stream := io.BytesIO())
    return stream.getvalue()


def _model_of(folder, name, *shape):
    build = Builder()
    graphrewrite.save(build.graph(relu(build.input(*shape))), folder / name)
    return folder / name


class Fuzzer:
    """Each kind of file has a method that gives its seeds, as a suffix and the bytes."""

    KINDS = (
        *("tflite", "onnx", "nnir", "grw", "nested_tflite", "nested_onnx", "nested_grw"),
        *("target", "script", "pattern", "transform", "data", "image", "sound", "table", "log"),
    )

    def __init__(self, folder):
        MATCHERS.load_builtin()  # Whatever joins them during a case is taken out again.
        self.folder, self.seeds = folder, cache(lambda kind: getattr(self, f"_{kind}")())

    def _small(self, suffix):
        paths = [path for path in sorted(MODELS.glob(f"*/*{suffix}")) if path.stat().st_size < SMALL_FILE]
        return [(suffix, path.read_bytes()) for path in [FLOAT_MODEL.with_suffix(suffix), *paths]]

    def _as_grw(self, seeds):
        return [(".grw", fuzz_seeds.as_grw(self.folder, *seed)) for seed in seeds]

    def _tflite(self):
        return self._small(".tflite")

    def _onnx(self):
        return self._small(".onnx")

    def _nnir(self):
        graphrewrite.save(graphrewrite.load(FLOAT_MODEL), self.folder / "case.nnir")
        return [(".nnir/graph.nnir", (self.folder / "case.nnir" / "graph.nnir").read_bytes())]

    def _grw(self):
        return self._as_grw([self._onnx()[0], *self._tflite()[:5]])

    def _nested_tflite(self):
        return [(".tflite", data) for data in fuzz_seeds.tflite_models()]

    def _nested_onnx(self):
        return [(".onnx", data) for data in fuzz_seeds.onnx_models()]

    def _nested_grw(self):
        made = [(".grw", data) for data in fuzz_seeds.transformed_models(self.folder)]
        return self._as_grw([*self._nested_onnx(), *dict.fromkeys(self._nested_tflite())]) + made * 3

    def _target(self):
        return [(".toml", text.encode()) for text in [(EXAMPLES / "my_chip.toml").read_text(), *TARGETS]]

    def _script(self):
        return [(".grs", SCRIPT.encode())]

    def _pattern(self):
        return [(".txt", text.encode()) for text in PATTERNS]

    def _transform(self):
        return [(".txt", text.encode()) for text in TRANSFORMS]

    def _data(self):
        with np.load(DIGITS) as samples:
            x, y = samples["x"][:2], samples["y"][:2]
        return [(".npz", _saved(lambda to: np.savez(to, x=x, y=y))), (".npy", _saved(lambda to: np.save(to, x / 1)))]

    def _image(self):
        image = Image.linear_gradient("L").resize((12, 10))
        forms = [("PNG", "RGBA"), ("PNG", "P"), *((name, "RGB") for name in ("JPEG", "BMP", "TIFF", "WEBP", "TGA"))]
        forms += [("GIF", "P"), ("PPM", "L")]
        return [(f".{form.lower()}", _saved(partial(image.convert(mode).save, format=form))) for form, mode in forms]

    def _sound(self):
        sound, forms = chirps(2, 200).T, [("WAV", "PCM_16"), ("WAV", "FLOAT"), ("WAVEX", "PCM_24"), ("FLAC", "PCM_16")]
        write = partial(soundfile.write, data=sound, samplerate=8000)
        return [(".wav", _saved(partial(write, format=form, subtype=subtype))) for form, subtype in forms]

    def _table(self):
        return [(".csv", text.encode()) for text in TABLES]

    def _log(self):
        return [(".log", LOG.encode())]

    def case(self, kind, seed):
        """Writes one damaged file, and gives the command that reads it."""
        rng = random.Random(f"{kind} {seed}")
        suffix, data = rng.choice(self.seeds(kind))
        mutate = _MUTATIONS.get(kind) or (mutated_archive if suffix in (".grw", ".npz") else mutated_bytes)
        path, out = self.folder / f"case{suffix}", self.folder / "out"
        path.write_bytes(mutate(data, rng))
        match kind:
            case "target":
                return ["compile", INT8_MODEL, "--target", path, "-o", out]
            case "script":
                return ["script", path]
            case "pattern":
                text = path.read_text("utf-8", "replace")
                return ["rule", "-o", "out.py", "fuzzed", "--", text] if b"=>" in data else ["find", FLOAT_MODEL, text]
            case "transform":
                model = EXAMPLES / "hearing" / "sounds.onnx" if b"audio" in data or b"stream" in data else FLOAT_MODEL
                return [*_model_command(model, self.folder, rng), f"--transform={path.read_text('utf-8', 'replace')}"]
            case "data":
                return ["validate" if suffix == ".npz" else "run", INT8_MODEL, "--input", path]
            case "image" | "sound" | "table":
                model = _model_of(self.folder, "reader.grw", *{"image": (1, 6, 6, 3), "sound": (1, 64)}.get(kind, (3,)))
                return ["validate" if kind == "table" else "run", model, "--input", path]
            case "log":
                return ["profile", INT8_MODEL, "--target", "generic", "--from", path]
        return _model_command(path.parent if kind == "nnir" else path, self.folder, rng)

    def outcome(self, kind, seed):
        """Either "result" or "error", or else what went wrong."""
        words = list(map(str, self.case(kind, seed)))
        try:
            with (
                contextlib.chdir(self.folder),
                _time_limit(),
                # A log's reader is the same without a build and a run for each log.
                mock.patch("graphrewrite.api.profile", return_value=PROFILE),
                mock.patch.dict(MATCHERS._entries),
                contextlib.redirect_stdout(io.StringIO()),
                contextlib.redirect_stderr(io.StringIO()) as errors,
            ):
                status = main(words)
        except HangError:
            return f"{words[0]}: more than {CPU_SECONDS} s"
        message = errors.getvalue().strip().rpartition("\n")[2]
        if status == 0:
            return "result"
        # The rule called fuzzed is the user's own, so its failure is the right answer.
        unclear = re.search(r"internal \w+:|matcher (?!fuzzed)\S+ failed|enough memory", message)
        return "error" if status in (1, 2) and not unclear else f"{words[0]}: {message}"


@contextlib.contextmanager
def _time_limit():
    def give_up(*_):
        raise HangError

    signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
