"""The terminal seam: the agent in a PTY, and all that the sidecar shows to the person or asks of them.

process                       starts the agent; it imports little, since the agent waits for it
piped, in_pty                 the agent without a terminal, and with one (leader, spawn, tty)
pump, interactive             carry keys and output; the second adds the hotkey and the title
keys, screen                  what the bytes in each direction mean
console, dialog               lend the terminal to a menu or a prompt
person, sudo, picker          approvals, questions and settings
link                          the launcher's end of the link to the proxy
caller                        whether a command was started by the agent
"""

from sidecar.launch.terminal.process import Agent, exit_like, start
from sidecar.launch.terminal.tty import in_terminal

__all__ = ["Agent", "exit_like", "in_terminal", "start"]
