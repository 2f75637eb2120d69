INSERT INTO sagaflow.migrations (version) VALUES ({});
