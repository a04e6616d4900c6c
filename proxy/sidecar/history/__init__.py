"""The two histories. The provider's is the truth; the agent's, which each request brings, is a view of it.

steps        the agent's messages, cut at each reply and fingerprinted
finding      which conversation those steps continue
rebuilding   the provider's history, from the steps and what was recorded about them
extending    what this request adds to it, and the request that then goes upstream
recording    what was sent for each text, and writing it all to the ledger
"""
