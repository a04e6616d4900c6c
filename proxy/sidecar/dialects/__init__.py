"""The providers' wire formats, behind one neutral view."""
