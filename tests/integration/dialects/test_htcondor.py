"""Submit files, beside what HTCondor's own tools make of them."""

import htcondor2

from jobwise.dialects.htcondor import events


def test_htcondor_reads_the_event_log(condor_tools, site_folder):
    first, second = events.EventStamp(12, 0, 1.8e9), events.EventStamp(12, 1, 1.8e9)
    log = site_folder / "log"
    unfinished = [
        *(events.submitted(stamp, "login") for stamp in (first, second)),
        events.executing(first, "n1"),
        events.requeued(first, None, 11, "retry"),
        events.held(second, "why\n...\nnot", 3, 4),
        events.released(second, "by ada"),
        events.aborted(second, "cancelled"),
    ]
    log.write_bytes(b"".join(unfinished))
    log.chmod(0o666)
    wait = ("condor_wait", "-wait", "1", log)
    assert condor_tools.run(*wait, cwd=site_folder, check=False).returncode == 1
    log.write_bytes(b"".join(unfinished) + events.terminated(first, 3, None, 90061, 2))
    assert "All jobs done" in condor_tools.run(*wait, cwd=site_folder).stdout
    found = list(htcondor2.JobEventLog(str(log)).events(0))
    assert [int(event.type) for event in found] == [0, 0, 1, 4, 12, 13, 9, 5]
    assert (found[3]["TerminatedAndRequeued"], found[3]["TerminatedBySignal"]) == (True, 11)
    assert (found[4].proc, found[4]["HoldReasonSubCode"]) == (1, 4)
    assert (found[7]["ReturnValue"], found[7].timestamp) == (3, 1.8e9)
