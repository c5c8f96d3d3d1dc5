"""Python functions that cannot be traced: how they are declared, named, inspected and run."""
