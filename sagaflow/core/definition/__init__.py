"""What users write: steps, sagas, participants, events and apps, and the checks that refuse a wrong one."""
