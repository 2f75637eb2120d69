DELETE FROM sagaflow_messages WHERE id IN (SELECT value FROM json_each($1)) OR expires_at < $2
