import subprocess
import sys

HANDLES = """from jobwise.system.interpreter import log_fault
try: 1 / 0
except Exception: log_fault()
print("goes on")"""


def test_a_fault_is_logged_and_a_full_disk_adds_no_other():
    command = sys.executable, "-c", HANDLES
    assert b"ZeroDivisionError" in subprocess.run(command, capture_output=True).stderr
    with open("/dev/full", "wb") as full:
        assert subprocess.run(command, stdout=subprocess.PIPE, stderr=full).stdout == b"goes on\n"
