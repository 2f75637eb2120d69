# Needs Python 3.11 or later, make and a network. Choose the interpreter with `make PYTHON=python3.12 ...`.
PYTHON ?= python3
INSTALLED := .venv/.installed

.PHONY: demo test test-deploy chaos chaos-rewind bench lint

demo: $(INSTALLED)
	.venv/bin/python -m demo $(ARGS)

test: $(INSTALLED)
	.venv/bin/python -m pytest --numprocesses 3 --dist loadfile -m "not slow"

# The slow suites. They need the git history, and Chromium, Node, MariaDB, PgBouncer, promtool and docker-compose, which .ci/tools installs.
test-deploy: $(INSTALLED)
	.venv/bin/python -m pytest --numprocesses 3 --dist loadfile -m slow
	.venv/bin/python -m pytest tests/deploy

chaos: $(INSTALLED)
	.venv/bin/python -m chaos $(ARGS)

chaos-rewind: $(INSTALLED)
	.venv/bin/python -m chaos.rewind $(ARGS)

bench: $(INSTALLED)
	.venv/bin/python -m benchmarks $(ARGS)

lint: $(INSTALLED)
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

$(INSTALLED): pyproject.toml constraints.txt | .venv/bin/pip
	.venv/bin/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e ".[servers,test]"
	@touch $@

.venv/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
		echo "sagaflow needs Python 3.11 or later, and $(PYTHON) is $$($(PYTHON) -V 2>/dev/null || echo missing)."; \
		echo "Name a newer one, as in: make PYTHON=python3.12 $(MAKECMDGOALS)"; \
		exit 1; } >&2
	$(PYTHON) -m venv .venv
