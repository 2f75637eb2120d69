"""The upgrade from the released commit to the working tree.

The two versions never share a process. Each runs the files in programs/, which use only the public API, and the
tests watch from outside, through the command line, SQL and AMQP.
"""
