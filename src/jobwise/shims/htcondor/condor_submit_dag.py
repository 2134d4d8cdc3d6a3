"""`condor_submit_dag`."""

import os

from jobwise.client.dags.ledger import refuse_if_running, rescue_files, set_aside
from jobwise.client.dags.specs import dag_spec
from jobwise.client.options import working_directory
from jobwise.context.capture import capture
from jobwise.dialects.htcondor.dag_file import read_dag
from jobwise.dialects.values import whole
from jobwise.model.errors import InvalidRequest
from jobwise.shims.call import Call, table
from jobwise.shims.htcondor import arguments
from jobwise.system import procfs

_OPTIONS = table(
    "words",
    "-force|-f -maxjobs= -batch-name=",
    "-verbose -maxidle= -maxpre= -maxpost= -notification= -import_env -include_env= -update_submit"
    " -allowversionmismatch -suppress_notification -dont_suppress_notification -debug= -no_recurse",
)


def condor_submit_dag(call: Call) -> int:
    flags = arguments.parse(call, _OPTIONS)
    if len(flags.operands) != 1:
        raise InvalidRequest("Name one DAG file.")
    (path,), here = flags.operands, capture((), working_directory(), procfs.environment("self"))
    dag = read_dag(path, ".")
    refuse_if_running(path)
    if "-force" in flags:
        inner = (os.path.join(node.folder, node.file) for node in dag.named if node.is_dag)
        set_aside(file for one in (path, *inner) for file in rescue_files(one))
    options = {"name": flags.last("-batch-name")}
    most = whole(flags.last("-maxjobs", "0"))
    job = call.pool.submit(dag_spec(path, here, options, most), ()).job
    print(f"Submitting job(s).\n1 job(s) submitted to cluster {job}.")
    return 0
