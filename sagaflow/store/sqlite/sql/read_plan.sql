SELECT plan FROM sagaflow_plans WHERE id = $1
