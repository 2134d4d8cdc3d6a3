"""Whose waiting jobs are so many that, served by age, they would keep everybody else out.

Such jobs do not age while their owner has more than a fair share. They have their age back whenever
the owner is getting less, so a flood is slowed and never starved.
"""

from jobwise.scheduler.fairness import Standing
from jobwise.scheduler.ready import Backlog, Party
from jobwise.scheduler.state import State

FEWEST_TASKS = 5
LASTING = 5  # of the pool's longest runs
# A brief flood is many tasks, or fewer that would fill the pool several times. Its owner may keep
# half of the pool: it is soon over, and holding it back further only drags it out.
MANY_TASKS, FEWER_TASKS, SEVERAL_ROUNDS, BRIEF_PART = 100, 20, 5, 0.5


def is_held_back(state: State, party: Party, standing: Standing, at: float) -> bool:
    if not standing.is_over:
        return False
    if state.fairness.has_set_shares:
        return True
    backlogs, habits = state.ready.backlogs.get(party, {}), state.estimates.habits(party.owner.uid)
    tasks = sum(backlog.tasks for backlog in backlogs.values())
    if tasks < FEWEST_TASKS:
        return False
    rounds = seconds = 0.0
    for queue, backlog in backlogs.items():
        own = _rounds(state, queue, backlog)
        work = backlog.cpu_seconds * habits.part_used + backlog.open_cpus * habits.seconds
        rounds, seconds = rounds + own, seconds + own * work / backlog.cpus
    had = state.fairness.part_had_lately(party.owner.uid, at)
    if seconds > LASTING * state.estimates.longest_run:
        return had > standing.due
    is_brief = tasks >= MANY_TASKS or (tasks >= FEWER_TASKS and rounds >= SEVERAL_ROUNDS)
    return is_brief and had > max(standing.due, BRIEF_PART)


def _rounds(state: State, queue: str, backlog: Backlog) -> float:
    """How many times it would fill the queue's nodes, by whatever runs out first."""
    has = state.cluster.survey.capacity(queue)
    whole_nodes = backlog.whole_nodes if has.is_shared else backlog.nodes
    pairs = (
        (backlog.cpus, has.cpus),
        (backlog.gpus, has.gpus),
        (backlog.memory, has.memory),
        (whole_nodes, has.nodes),
    )
    return max((asked / there for asked, there in pairs if there), default=0)
