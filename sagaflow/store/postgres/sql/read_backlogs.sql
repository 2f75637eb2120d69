SELECT queue, revision, backlog FROM sagaflow.backlogs WHERE namespace = $1
