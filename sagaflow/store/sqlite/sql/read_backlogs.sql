SELECT queue, revision, backlog FROM sagaflow_backlogs WHERE namespace = $1
