"""What acts: networks, tables and controllers, their distributions, and their ONNX form."""

from agents.policies import controllers, held, network, table  # noqa: F401 - registers the kinds in files
