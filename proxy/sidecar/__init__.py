"""A proxy beside a coding agent: cheaper, safer, and honest about being done."""
