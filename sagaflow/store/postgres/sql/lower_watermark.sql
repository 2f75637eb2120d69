-- The time is read here, since records can be pruned up to the moment at which the watermark falls.
UPDATE sagaflow.watermarks SET pruned_before = extract(epoch FROM clock_timestamp())
WHERE namespace = $1 AND pruned_before > extract(epoch FROM clock_timestamp())::float8
