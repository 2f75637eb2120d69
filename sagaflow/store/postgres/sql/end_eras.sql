UPDATE sagaflow.eras SET written_by = '', alive_at = least(alive_at, $2), revision = revision + 1
WHERE namespace = $1 AND subject NOT LIKE '%/inbox'
