# These tests now live in tests/promises/test_following.py, on the simulator. Delete the old file, and then this one.
collect_ignore = ["choreography/test_following.py"]
