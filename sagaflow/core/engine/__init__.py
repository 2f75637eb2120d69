"""The rules that move a run. Start reading at `rules.apply`.

1. `rules` passes each input to the module for its kind: `starts`, `replies`, `timers`, `actions`, `children` or
   `locks`. That module records what is new in a `Transition`, which is a working copy of the run.
2. `advance` then moves the run as far as it can go: forward, with the functions in `user_code`, or back, through
   `rollback`. `failure_policy` says what a failed or unknown outcome leads to.
3. `outgoing` builds the messages that the run sends, and says which of them must be stored with the change.

`rewinds` and `evidence` matter only after the database has gone back in time. Skip them at a first reading.
"""
