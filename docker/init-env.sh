#!/bin/sh
# Writes docker/.env with new random secrets. An existing one is left alone.
set -eu
file="$(dirname "$0")/.env"

secret() {
  od -An -N20 -tx1 /dev/urandom | tr -d ' \n'
}

if [ ! -e "$file" ]; then
  umask 077
  redis_password="$(secret)"
  cat >"$file" <<END
LABEL_STUDIO_USERNAME=admin@example.com
LABEL_STUDIO_PASSWORD=$(secret)
LABEL_STUDIO_API_KEY=$(secret)
BASIC_AUTH_USER=samdino
BASIC_AUTH_PASS=$(secret)
REDIS_PASSWORD=$redis_password

# The labels of the project that is made at the first start.
LABELS=person,car,dog

# For compose.existing.yaml: your Label Studio, as the containers see it.
#LABEL_STUDIO_URL=http://host.docker.internal:8080

# For a worker outside the containers, with compose.mac.yaml.
REDIS_URL=redis://:$redis_password@localhost:6379
END
fi
echo "Log in to http://localhost:8080 with LABEL_STUDIO_USERNAME and LABEL_STUDIO_PASSWORD from $file"
