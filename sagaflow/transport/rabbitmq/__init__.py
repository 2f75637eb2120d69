"""The transport for RabbitMQ. Start reading at `broker`."""
