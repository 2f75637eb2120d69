"""Operations that inspect and repair runs. They return data, which the CLI or the dashboard displays."""
