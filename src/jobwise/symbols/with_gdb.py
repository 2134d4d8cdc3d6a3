"""The stacks of a core file through gdb, where drgn has no wheel, as on AArch64. No variables."""

import codecs
import os
import re
import shutil
import subprocess

from jobwise.model.failure.trace import Frame, Stack
from jobwise.symbols.corefile import CoreFile, Image, images
from jobwise.symbols.requests import MAX_FRAMES, MAX_THREADS, TIME_LIMIT, SymbolAnswer, Unwind
from jobwise.symbols.sources import Sources, path_text
from jobwise.system import elf

# No script of the program's may run, and nothing may be fetched.
_SETTINGS = ("auto-load off", "debuginfod enabled off")
_FIELD = re.compile(rb'(\w+)="((?:[^"\\]|\\.)*)"')


def unwind(request: Unwind) -> SymbolAnswer:
    if (gdb := shutil.which("gdb")) is None:
        return SymbolAnswer(problem="There is no stack, as this node has neither drgn nor gdb.")
    core = CoreFile(request.core)
    mapped, threads = images(core.files, core.read), core.threads[:MAX_THREADS]
    program = _image_at(mapped, core.auxv.get(elf.AT_ENTRY, 0))
    own = request.files.get(os.fsencode(program.path)) if program else None
    words = [gdb, "-nx", "--interpreter=mi", *(w for s in _SETTINGS for w in ("-iex", f"set {s}"))]
    words += [f"--core=/proc/self/fd/{request.core}", *([f"/proc/self/fd/{own}"] if own else [])]
    # gdb numbers the threads from 1, in the order of the core.
    questions = (
        f"-stack-list-frames --thread {n + 1} 0 {MAX_FRAMES}\n" for n in range(len(threads))
    )
    said = subprocess.run(
        words,
        input="".join(questions).encode(),
        stdout=subprocess.PIPE,
        pass_fds=[request.core, *filter(None, [own])],
        timeout=TIME_LIMIT - 5,
    ).stdout
    sources = Sources(None if request.root is None else f"/proc/self/fd/{request.root}")
    built = {os.fsdecode(path): os.fstat(fd).st_mtime for path, fd in request.files.items()}
    stacks = []
    for thread, answer in zip(threads, re.findall(rb"(?m)^\^.*", said), strict=False):
        listed = answer.partition(b"stack=[")[2].split(b"frame={")[1:]
        frames = [_frame(text, mapped, sources, built) for text in listed]
        stacks.append(
            Stack(thread.tid, tuple(frames[:MAX_FRAMES]), truncated=len(frames) > MAX_FRAMES)
        )
    return SymbolAnswer(tuple(stacks), problem=None if stacks else "gdb could not read the core.")


def _image_at(mapped: list[Image], address: int) -> Image | None:
    return next((image for image in mapped if image.start <= address < image.end), None)


def _frame(text: bytes, mapped: list[Image], sources: Sources, built: dict[str, float]) -> Frame:
    told = {k.decode(): os.fsdecode(codecs.escape_decode(v)[0]) for k, v in _FIELD.findall(text)}
    address, file, line = int(told.get("addr", "0"), 16), told.get("fullname"), told.get("line")
    if (image := _image_at(mapped, address)) is None:
        return Frame(offset=address)
    return Frame(
        function=None if told.get("func", "??") == "??" else path_text(told["func"]),
        file=file and path_text(file),
        line=int(line) if line else None,
        module=path_text(image.path),
        offset=address - image.start,
        source=sources.line(file, int(line), built.get(image.path)) if file and line else None,
    )
