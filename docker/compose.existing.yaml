# A Label Studio that already exists: docker compose -f compose.yaml -f compose.existing.yaml up
# Put its LABEL_STUDIO_URL, as the containers see it, and a LABEL_STUDIO_API_KEY in .env.
x-existing: &existing
  environment:
    LABEL_STUDIO_URL: ${LABEL_STUDIO_URL:?set it in .env}
  extra_hosts: ["host.docker.internal:host-gateway"]

services:
  label-studio: {profiles: [unused]}
  connect: {profiles: [unused]}
  front:
    <<: *existing
    environment:
      LABEL_STUDIO_URL: ${LABEL_STUDIO_URL}
      SAMDINO_URL: ${SAMDINO_URL:-http://localhost:9090}
  interactive: *existing
  batch: *existing
  video: *existing
