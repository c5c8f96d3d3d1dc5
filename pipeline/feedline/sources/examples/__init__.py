"""Parsing tf.Example and tf.SequenceExample records."""
