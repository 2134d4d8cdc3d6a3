"""Every table, in the order in which its entries claim the text: the most particular first."""

from jobwise.diagnosis.readers.page import Page
from jobwise.diagnosis.readers.phrases import read_phrases
from jobwise.diagnosis.readers.tables.gpu import GPU
from jobwise.diagnosis.readers.tables.gridengine import GRID_ENGINE
from jobwise.diagnosis.readers.tables.htcondor import HTCONDOR
from jobwise.diagnosis.readers.tables.lsf import LSF
from jobwise.diagnosis.readers.tables.mpi import MPI
from jobwise.diagnosis.readers.tables.pbs import PBS
from jobwise.diagnosis.readers.tables.runtimes import KERNEL, LANGUAGES, SIGNALS
from jobwise.diagnosis.readers.tables.slurm import SLURM
from jobwise.diagnosis.readers.tables.system import ERRNO, HARMLESS, PROGRAMS
from jobwise.model.messages import Message

TABLE = (
    *(*HARMLESS, *KERNEL, *SLURM, *LSF, *PBS, *GRID_ENGINE, *HTCONDOR),
    *(*GPU, *MPI, *PROGRAMS, *LANGUAGES, *SIGNALS, *ERRNO),
)


def read_line(text: str) -> Message | None:
    """The meaning of words that are known to be a failure's reason, such as an abort's."""
    messages = read_phrases(Page.of(text[:2000]), TABLE)
    return next((said for said in messages if said.weight in ("fatal", "error")), None)
