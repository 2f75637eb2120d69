SELECT plan FROM sagaflow.plans WHERE id = $1
