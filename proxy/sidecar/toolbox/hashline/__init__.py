"""The hashline language: edits that name lines by number, in a file version named by its tag."""
