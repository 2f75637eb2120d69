INSERT OR REPLACE INTO sagaflow_audits (namespace, id, at, actor, what, why, outcome) VALUES ($1, $2, $3, $4, $5, $6, $7);
