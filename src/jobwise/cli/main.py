"""Finds the command, loading no other, and turns errors into one message and an exit status."""

import importlib
import io
import os
import signal
import sys

import click

from jobwise.cli.terminal import say
from jobwise.model.errors import JobwiseError

# The sections of `--help`, each with its commands as COMMAND:MODULE.
SECTIONS = {
    "Every day": "why:failures.why run:jobs.run submit:jobs.submit list:jobs.list logs:jobs.logs"
    " wait:jobs.wait cancel:jobs.change",
    "More about jobs": "show:jobs.list efficiency:failures.efficiency"
    " shell:jobs.run hold:jobs.change release:jobs.change"
    " rerun:jobs.change update:jobs.change clean:jobs.change",
    "More about failures": "record:failures.record debug:failures.debug bisect:failures.bisect"
    " diff:failures.diff report:failures.report signatures:failures.signatures",
    "Other schedulers": "check:job_files.check convert:job_files.check site:pool.site"
    " shims:job_files.shims",
    "The pool": "top:pool.top nodes:pool.nodes usage:pool.nodes server:pool.server"
    " worker:pool.worker doctor:pool.doctor simulate:pool.simulate",
}
COMMANDS = dict(word.split(":") for words in SECTIONS.values() for word in words.split())
# What other tools call them. A guess by spelling would miss these.
_KNOWN_AS = {
    **dict.fromkeys(("ls", "ps", "status", "stat", "queue", "jobs"), "list"),
    **dict.fromkeys(("kill", "rm", "del", "delete", "stop"), "cancel"),
    **dict.fromkeys(("retry", "resubmit", "requeue", "restart"), "rerun"),
    **dict.fromkeys(("purge", "prune", "gc", "forget"), "clean"),
    "info": "show",
    "seff": "efficiency",
    "explain": "why",
    "tail": "logs",
    "version": "--version",
}
# These exit with their job's status, so their own failure needs a number that jobs seldom use.
_RUNS_A_JOB = ("run", "shell", "record")
OWN_FAILURE = 125


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        names = vars(importlib.import_module(f"jobwise.cli.{COMMANDS[cmd_name]}")).values()
        command = next(c for c in names if isinstance(c, click.Command) and c.name == cmd_name)
        command.short_help = (command.help or "").partition("\n")[0]  # or click cuts it short
        if ctx.resilient_parsing:  # the shell is asking for completions
            from jobwise.cli.completion import prepare

            prepare(command)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, words in SECTIONS.items():
            commands = (self.get_command(ctx, word.split(":")[0]) for word in words.split())
            with formatter.section(title):
                formatter.write_dl([(f"{c.name:10}", c.short_help or "") for c in commands if c])

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name = args[0]
        if name not in COMMANDS and not ctx.resilient_parsing:
            ctx.fail(f"No such command {name!r}.{_suggestion(name)}")
        return super().resolve_command(ctx, args)


def _suggestion(name: str) -> str:
    from difflib import get_close_matches

    meant = [_KNOWN_AS[name]] if name in _KNOWN_AS else get_close_matches(name, COMMANDS, 1, 0.7)
    if not meant and os.path.isfile(name):
        meant = [f"submit {name}"]
    return f" Did you mean `jobwise {meant[0]}`?" if meant else ""


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="jobwise", message="jobwise %(version)s")
def jobwise() -> None:
    """Run serial, GPU and MPI jobs through a queue, and learn why they failed.

    \b
    Examples:
      jobwise why slurm-123.out
      jobwise run -- ./heat mesh.h5
      jobwise submit --cpus 4 --time 1h -- ./heat mesh.h5
    """


def run(arguments: list[str]) -> int:
    _prepare_streams()
    if arguments[:1] == ["help"]:
        arguments = [*arguments[1:], "--help"]
    failure = OWN_FAILURE if arguments and arguments[0] in _RUNS_A_JOB else 2
    try:
        status = jobwise.main(arguments, "jobwise", standalone_mode=False)
        sys.stdout.flush()
        return status if isinstance(status, int) else 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
    except click.UsageError as error:
        where = error.ctx.command_path if error.ctx else "jobwise"
        message = error.format_message()
        stop = "" if message.endswith((".", "?", "?)")) else "."
        say(f"jobwise: {message}{stop} See `{where} --help`.")
    except click.ClickException as error:
        say(f"jobwise: {error.format_message()}")
    except JobwiseError as error:
        for line in str(error).split("\n"):
            say(f"jobwise: {line}")
    except (click.Abort, KeyboardInterrupt):
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python complains again as it exits
        return 128 + signal.SIGPIPE
    except Exception as error:
        if os.environ.get("JOBWISE_DEBUG"):
            raise
        hint = "" if isinstance(error, OSError) else " Set JOBWISE_DEBUG=1 for details to report."
        say(f"jobwise: {type(error).__name__}: {error}.{hint}")
    return failure


def _prepare_streams() -> None:
    for fd in range(3):  # a closed one's number would go to the next file that we open
        try:
            os.fstat(fd)
        except OSError:
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
    if sys.stdout is None:
        sys.stdout = open(1, "w")  # noqa: SIM115 - for the life of the process
    if sys.stderr is None:
        sys.stderr = open(2, "w")  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
