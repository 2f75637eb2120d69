"""What several commands share: options, connections, output and exit codes."""
