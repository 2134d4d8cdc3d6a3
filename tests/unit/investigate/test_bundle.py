import json
import os
import zipfile

import msgspec
import pytest

from jobwise.context.capture import capture
from jobwise.diagnosis.engine import diagnose
from jobwise.diagnosis.triage.engine import diagnose_groups
from jobwise.investigate.bundle.archive import MAX_SIZE, _Contents, read_bundle, write_bundle
from jobwise.model.errors import InvalidRequest
from jobwise.model.failure.evidence import (
    Evidence,
    FailureGroup,
    GroupedEvidence,
    Output,
    Step,
    Stop,
)
from jobwise.model.failure.trace import Frame, Process, Signal, Snapshot, Stack, Trace, Variable
from jobwise.render.explanation import explanation_text

TOKEN = "ghp_4f9a1c7e2b8d4036a5c1"
OTHER_TOKEN = "glpat-77c0d2e95b31a8f6"
PATIENT = '"Jane Roe, born 1970-01-01, of 12 Long Street, Springfield"'


def failed(folder, argv=("/bin/true",), shell=(), job=(), output="", name="41"):
    argv = tuple(map(os.fsencode, argv))

    def context(env):
        env = {os.fsencode(k): os.fsencode(v) for k, v in dict(env).items()}
        return capture(argv, os.fsencode(folder), env)

    variables = (Variable("record", "NULL"), Variable("who", PATIENT), Variable("dose", "731.25"))
    frame = Frame("admit", "/w/ward.c", 12, "/w/ward", 64, "record->x = who + dose;", variables)
    process = Process(7, executable="/w/ward")
    snapshot = Snapshot(
        process, 2, "fatal", Signal(11, 1, 0), (Stack(7, (frame,)),), core="/w/core"
    )
    step = Step(
        "n1",
        1,
        2,
        7,
        signal=11,
        trace=Trace((snapshot,)),
        output=(Output(output),),
        context=context(job),
    )
    command = os.fsdecode(b" ".join(argv))
    return Evidence(name, argv=argv, command=command, submitter=context(shell), steps=(step,))


def packed(evidence, path, verbose=False):
    """The bundle's files, with the evidence decoded so that base64 can hide nothing."""
    diagnosis = (diagnose if isinstance(evidence, Evidence) else diagnose_groups)(evidence)
    write_bundle(evidence, str(path), explanation=explanation_text(diagnosis, verbose=verbose))
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name).decode() for name in archive.namelist()}
    stored = msgspec.json.decode(files["evidence.json"], type=_Contents)
    return files | {"decoded": repr(stored)}


def test_a_bundle_has_what_a_support_list_asks_for(tmp_path):
    (tmp_path / "job.sh").write_text("#!/bin/sh\n./ward input.csv\n")
    (tmp_path / "input.csv").write_text("private data")
    evidence = failed(
        tmp_path, ["sh", "-e", "job.sh", "input.csv"], {"MESH_DIR": "/m"}, output="last\x1b[2J\n"
    )
    files = packed(evidence, tmp_path / "b.zip")
    assert "null pointer" in files["explanation.txt"]
    assert "sh -e job.sh input.csv" in files["job.txt"]
    assert os.uname().release in files["versions.txt"]
    assert "admit at /w/ward.c:12 (/w/ward+0x40)" in files["backtrace.txt"]
    assert "Set in your shell but not in the job: MESH_DIR" in files["context.txt"]
    assert "libc.so.6 => /" in files["context.txt"]
    assert "last\\x1b[2J" in files["output.txt"]
    assert files["script/job.sh"] == "#!/bin/sh\n./ward input.csv\n"
    assert "private data" not in repr(files)


@pytest.mark.parametrize("verbose", [False, True])
def test_nothing_from_the_programs_memory_is_included(tmp_path, verbose):
    evidence = failed(tmp_path)
    assert "Jane Roe" in explanation_text(diagnose(evidence), verbose=verbose)
    files = packed(evidence, tmp_path / "b.zip", verbose)
    assert not any(value in repr(files) for value in ("Jane", "Street", "731.25", "/w/core"))
    assert "record->x = who + dose;" in files["explanation.txt"]


@pytest.mark.parametrize("values", [("731.25",) * 3, ("731.25", "732.5", "733.75")])
def test_a_hang_is_still_told_from_progress(tmp_path, values):
    def sample(at, value):
        frame = Frame("solve", "/w/a.c", 9, "/w/a", 64, variables=(Variable("t", value),))
        return (Snapshot(Process(7), at, "sample", stacks=(Stack(7, (frame,)),), cpu_seconds=at),)

    trace = Trace(samples=tuple(sample(60 + at, value) for at, value in enumerate(values)))
    step = Step("n1", 1, 63, 7, signal=15, stop=Stop("time-limit", 60), trace=trace)
    evidence = Evidence("41", steps=(step,))
    assert "731.25" not in repr(packed(evidence, tmp_path / "b.zip", verbose=True))
    before, after = diagnose(evidence), diagnose(read_bundle(str(tmp_path / "b.zip")))
    assert (after.summary, after.confidence) == (before.summary, before.confidence)


def test_secrets_go_and_the_differences_stay_right(tmp_path):
    same = {"SAME_TOKEN": "same-0123456789", "PIN_PASS": "8642"}
    shell = same | {"API_TOKEN": TOKEN, "ARGS": f"-t {TOKEN}", "DB": "pg://me:hunter22@db/x"}
    job = same | {"API_TOKEN": OTHER_TOKEN, "ARGS": f"-t {OTHER_TOKEN}", "ODD": "\udcff"}
    evidence = failed(tmp_path, ["/bin/true", f"-t{TOKEN}"], shell, job, output=OTHER_TOKEN)
    everything = repr(packed(evidence, tmp_path / "b.zip"))
    for secret in (TOKEN, OTHER_TOKEN, "same-0123456789", "=8642", "b'8642'", "hunter22"):
        assert secret[:12] not in everything
    after = diagnose(read_bundle(str(tmp_path / "b.zip")))
    assert after.differences == diagnose(evidence).differences
    assert {each.name for each in after.differences} == {"API_TOKEN", "ARGS", "DB", "ODD"}
    assert (after.cause, after.place) == ("null-dereference", "ward.c:12")


@pytest.mark.parametrize(
    "line",
    [
        "export HF_TOKEN={}",
        "DB_PASSWORD='{}' ./ward",
        "setenv API_KEY {}",
        "./ward --api-key {}",
        "./ward --password={}",
        'os.environ["WANDB_API_KEY"] = "{}"',
        "git clone https://me:{}@example.org/x",
    ],
)
def test_a_secret_that_only_the_script_spells_out_goes_too(tmp_path, line):
    script = tmp_path / "job.sh"
    script.write_text(
        f"#!/bin/sh\nKEY=$HOME/key\nsorted(rows, key=lambda r: r)\n{line.format(TOKEN)}\n"
    )
    files = packed(failed(tmp_path, [script], output=f"+ {TOKEN}"), tmp_path / "b.zip")
    assert TOKEN not in repr(files)
    assert files["script/job.sh"] == script.read_text().replace(TOKEN, "[hidden]")


def test_an_array_has_a_folder_for_each_kind_of_failure(tmp_path):
    tasks = [failed(tmp_path, job={"API_TOKEN": TOKEN}, name=name) for name in ("41.7", "../41.9")]
    groups = tuple(FailureGroup(1, (7,), task) for task in tasks)
    files = packed(GroupedEvidence("41", "ward", {"failed": 2}, groups), tmp_path / "b.zip")
    assert {"task-41.7/backtrace.txt", "task-_._41.9/backtrace.txt"} <= set(files)
    assert TOKEN not in repr(files)
    assert "2 of 2 failed" in diagnose_groups(read_bundle(str(tmp_path / "b.zip"))).summary


def test_bundling_a_bundle_reads_no_file_that_it_names(tmp_path):
    (tmp_path / "notes").write_text("mine")
    packed(failed(tmp_path, ["sh", "notes"]), tmp_path / "theirs.zip")
    again = packed(read_bundle(str(tmp_path / "theirs.zip")), tmp_path / "again.zip")
    assert "script/notes" not in again


def zipped(path, files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, json.dumps(content) if isinstance(content, dict) else content)
    return str(path)


HEADER = {"format": "jobwise-bundle", "version": 1}
FIRST_FORMAT = HEADER | {
    "evidence": {
        "job": "41",
        "argv": ["Li9oZWF0"],
        "steps": [{"node": "n1", "started_at": 1, "ended_at": 2, "exit_code": 3, "newer": 1}],
    }
}


def test_the_first_format_is_read_even_after_repacking_on_a_mac(tmp_path):
    files = {"b/evidence.json": FIRST_FORMAT, "__MACOSX/b/._evidence.json": "\0"}
    evidence = read_bundle(zipped(tmp_path / "b.zip", files))
    assert (evidence.argv, evidence.steps[0].exit_code) == ((b"./heat",), 3)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"photo.jpg": "x"}, "not a jobwise bundle"),
        ({"evidence.json": {"case": 1}}, "not a jobwise bundle"),
        ({"evidence.json": '{"x":' + "[" * 100_000}, "not a jobwise bundle"),
        ({"evidence.json": HEADER | {"version": 2, "evidence": 5}}, "newer jobwise"),
        ({"evidence.json": HEADER | {"evidence": {"steps": 5}}}, "Cannot read the bundle"),
        ({"evidence.json": HEADER}, "holds no evidence"),
        ({"a/evidence.json": FIRST_FORMAT, "b/evidence.json": FIRST_FORMAT}, "holds 2 bundles"),
    ],
)
def test_other_zip_files_get_a_clear_message(tmp_path, files, message):
    with pytest.raises(InvalidRequest, match=message):
        read_bundle(zipped(tmp_path / "b.zip", files))


def test_a_small_file_that_unpacks_to_a_huge_one_is_refused(tmp_path):
    path = zipped(tmp_path / "b.zip", {"evidence.json": b" " * (MAX_SIZE + 1)})
    with pytest.raises(InvalidRequest, match="too large"):
        read_bundle(path)


def test_damage_anywhere_gives_the_evidence_or_a_message(tmp_path):
    path = tmp_path / "b.zip"
    intact = read_bundle(zipped(path, {"evidence.json": FIRST_FORMAT}))
    data = path.read_bytes()
    refused = 0
    for at in range(len(data)):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 0xFF]) + data[at + 1 :]):
            path.write_bytes(damaged)
            try:
                assert read_bundle(str(path)) == intact
            except InvalidRequest:
                refused += 1
    assert refused > len(data)


def test_only_an_earlier_bundle_is_replaced(tmp_path):
    bundle, log = tmp_path / "b.zip", tmp_path / "job.log"
    for name in ("first", "second"):
        write_bundle(Evidence(name=name), str(bundle), explanation="")
    assert read_bundle(str(bundle)).name == "second"
    log.write_text("results")
    with pytest.raises(InvalidRequest, match=r"job\.log exists and is not a bundle"):
        write_bundle(Evidence(), str(log), explanation="")
    assert log.read_text() == "results"


def test_an_unwritable_path_is_named(tmp_path):
    with pytest.raises(InvalidRequest, match=r"nowhere/b\.zip: No such file"):
        write_bundle(Evidence(), str(tmp_path / "nowhere/b.zip"), explanation="")
