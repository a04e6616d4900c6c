"""The guard's verdict on a call, a line or a path. Nothing is asked of the person, and nothing is run.

verdict.py    a call and its Situation in, a verdict in the mode in force out
walk.py       follows a line as a shell would, with shell.py's variables and marks.py's unknown text
programs.py   what each process (process.py) would run in turn, print or write
checks.py     the rules that it breaks, which rules.py reads from policies/
tasks.py      the project's own scripts that a process would run
threats.py    the files that it aims at; losses.py asks the disk and git what work is in them
irreversible.py  the databases, volumes and processes that it would take
situation.py  the home, the project and the other places that a path may lie in
"""

from sidecar.verdicts.situation import Situation
from sidecar.verdicts.verdict import Verdict, judge_call, judge_command, judge_path

__all__ = ["Situation", "Verdict", "judge_call", "judge_command", "judge_path"]
