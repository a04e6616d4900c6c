"""The terminal seam: the agent in a PTY, and all that the sidecar shows to the person or asks of them.

tty, leader, process     start the agent; they import little, since the agent waits for them
attendant                carries keys and output, and lends the terminal to a dialog
screen, keys, title      what the bytes in each direction mean
dialog, person, picker   questions for the person; sudo runs what they approve
link                     the launcher's end of the link to the proxy
"""

from sidecar.launch.terminal.process import Agent, exit_like, start
from sidecar.launch.terminal.tty import in_terminal

__all__ = ["Agent", "exit_like", "in_terminal", "start"]
