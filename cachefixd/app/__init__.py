"""The daemon as a process: it wires the layers below together, and runs them in one nursery."""
