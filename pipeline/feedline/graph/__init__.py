"""The frozen description of a pipeline, and the contract between nodes and the runtime."""
