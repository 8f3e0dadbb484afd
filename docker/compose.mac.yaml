# Apple Silicon: docker compose -f compose.yaml -f compose.mac.yaml up
# Docker cannot reach MPS, so the interactive worker runs outside it and joins through Redis on loopback:
#   set -a; . docker/.env; set +a; .venv/bin/samdino worker --lane interactive --device mps
services:
  redis:
    ports: ["127.0.0.1:6379:6379"]
  interactive: {profiles: [unused]}
