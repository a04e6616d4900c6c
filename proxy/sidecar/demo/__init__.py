"""`sidecar demo`: a scripted model and a small agent go through the real proxy, in a temporary folder.

Only the model and Jev are stand-ins. The commands really run, and what is shown is read back from the
requests that the model received, the calls that the agent ran, and the files that they left.
"""
