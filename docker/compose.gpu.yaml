# NVIDIA GPUs: docker compose -f compose.yaml -f compose.gpu.yaml up --build
x-gpu: &gpu
  build:
    args: {TORCH_INDEX: ""}
  environment:
    SAMDINO_DEVICE: cuda
  deploy:
    resources:
      reservations:
        devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

services:
  interactive: *gpu
  batch: *gpu
  video: *gpu
