# The example shop and sagaflow in one image. docker-compose.yml gives each container its command.
FROM python:3.11-slim

WORKDIR /app
COPY pyproject.toml constraints.txt README.md ./
COPY sagaflow sagaflow
RUN pip install --no-cache-dir --constraint constraints.txt . && rm -r sagaflow
COPY workers workers

# A new volume takes its owner from the folder that it covers.
RUN useradd --uid 10001 shop && install --directory --owner shop /var/lib/shop
USER 10001

CMD ["sagaflow", "--help"]
