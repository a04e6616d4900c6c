"""One module for each tool: `Args`, whose docstring is the tool's description, and `run(workspace, args)`.

`run` is called on a worker thread. It returns a text or an Output, or raises ToolError.
"""
